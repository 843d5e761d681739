#include "binding/registry.h"
#include "binding/tensor.h"
#include "ops/box_iou/op.h"

namespace rcnn {
namespace {

// Also gives the shape of the matrix.
BoxPairs read_pairs(Call& call, const Tensor& boxes1, const Tensor& boxes2, int64_t numbers,
                    Ints& shape) {
  require_boxes("boxes1", boxes1, numbers, 2);
  require_boxes("boxes2", boxes2, numbers, 2);
  const Sizes a = boxes1.sizes(), b = boxes2.sizes();
  require(std::equal(a.begin(), a.end() - 2, b.begin(), b.end() - 2),
          "boxes1 and boxes2 must have the same batch dimensions, got ", Shape{a}, " and ",
          Shape{b});
  shape.assign(a.begin(), a.end());
  shape.back() = b[b.size() - 2];
  int64_t batches = 1;
  for (size_t i = 0; i + 2 < a.size(); ++i) batches *= a[i];
  const Dtype dtype = real_type(boxes1, boxes2);
  return {dtype,
          batches,
          a[a.size() - 2],
          shape.back(),
          call.read("boxes1", boxes1, dtype),
          call.read("boxes2", boxes2, dtype)};
}

Tensor box_iou(const Tensor& boxes1, const Tensor& boxes2, int64_t measure, double eps) {
  Call call("boxes1", boxes1);
  Ints shape;
  require_number("eps", eps);
  BoxIou op{read_pairs(call, boxes1, boxes2, 4, shape),
            to_enum("measure", measure, Measure::kComplete), eps};
  const Tensor matrix = call.empty(shape, scalar_type(op.dtype));
  op.matrix = data(matrix);
  if (matrix.numel()) run(op, call);
  return matrix;
}
RCNN_OP(box_iou, "(Tensor boxes1, Tensor boxes2, int measure, float eps) -> Tensor");

Tensor box_iou_backward(const Tensor& grad, const Tensor& boxes1, const Tensor& boxes2,
                        int64_t measure, double eps, bool for_second) {
  Call call("boxes1", boxes1);
  Ints shape;
  BoxIouBackward op{read_pairs(call, boxes1, boxes2, 4, shape),
                    to_enum("measure", measure, Measure::kComplete), eps};
  require_shape("grad", grad, shape);
  const Tensor& boxes = for_second ? boxes2 : boxes1;
  const Tensor result = call.empty(boxes.sizes(), scalar_type(op.dtype));
  op.grad = call.read("grad", grad, op.dtype), op.for_boxes2 = for_second,
  op.box_grad = data(result);
  grad.numel() ? run(op, call) : fill(0, result);
  return result;
}
RCNN_OP(box_iou_backward,
        "(Tensor grad, Tensor boxes1, Tensor boxes2, int measure, float eps, bool for_second) -> "
        "Tensor");

Tensor box_iou_rotated(const Tensor& boxes1, const Tensor& boxes2) {
  Call call("boxes1", boxes1);
  Ints shape;
  RotatedIou op{read_pairs(call, boxes1, boxes2, 5, shape)};
  const Tensor matrix = call.empty(shape, scalar_type(op.dtype));
  op.matrix = data(matrix);
  if (matrix.numel()) run(op, call);
  return matrix;
}
RCNN_OP(box_iou_rotated, "(Tensor boxes1, Tensor boxes2) -> Tensor");

}  // namespace
}  // namespace rcnn
