#pragma once

#include "binding/tensor.h"
#include "ops/anchors/op.h"

namespace rcnn {

AnchorGrid to_anchor_grid(Call&, const Tensor& cell_anchors, Dtype, int64_t height, int64_t width,
                          int64_t stride_y, int64_t stride_x);

}  // namespace rcnn
