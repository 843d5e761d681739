"""The kernels' enums. TorchScript takes a module's attributes as constants, so they live in one."""

# Measure, in csrc/geometry/overlap.h
IOU, GENERALIZED, DISTANCE, COMPLETE = range(4)

# BoxFormat, in csrc/geometry/box.h
XYXY, XYWH, CXCYWH = range(3)

# Rule, in csrc/ops/pooling/op.h
(
    ALIGN,
    ALIGN_CENTRED,
    ALIGN_SENSITIVE,
    PRECISE,
    ROTATED,
    ROUNDED,
    ROUNDED_SENSITIVE,
    COVER,
    PAPER,
) = range(9)
