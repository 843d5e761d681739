#include "binding/registry.h"
#include "binding/weights.h"
#include "ops/boxwise/op.h"

namespace rcnn {
namespace {

struct Named {
  const char* name;
  const Tensor& tensor;
};

// The function's result, or with `grad` the gradient of one of its arguments.
template <class Function>
Tensor apply(Function function, Named first, Named second, Dtype dtype,
             const Tensor* grad = nullptr, bool for_second = false) {
  Call call(first.name, first.tensor);
  require_boxes(first.name, first.tensor, 4, 1);
  const Sizes boxes = first.tensor.sizes();
  require_shape(second.name, second.tensor, boxes);
  const Sizes result(boxes.data(), boxes.size() - std::is_same_v<ResultOf<Function, float>, float>);
  if (grad) require_shape("grad", *grad, result);
  const Tensor out = call.empty(grad ? boxes : result, scalar_type(dtype));
  Boxwise<Function> op{function, dtype, first.tensor.numel() / 4,
                       call.read(first.name, first.tensor, dtype)};
  op.second =
      &first.tensor == &second.tensor ? op.first : call.read(second.name, second.tensor, dtype);
  op.grad = grad ? call.read("grad", *grad, dtype) : nullptr;
  op.for_second = for_second, op.out = data(out);
  if (op.count) run(op, call);
  return out;
}

Tensor encode_boxes(const Tensor& boxes, const Tensor& references, Floats weights) {
  return apply(Encode{to_weights(weights)}, {"boxes", boxes}, {"references", references},
               real_type(boxes, references));
}
RCNN_OP(encode_boxes, "(Tensor boxes, Tensor references, float[] weights) -> Tensor");

Tensor encode_boxes_backward(const Tensor& grad, const Tensor& boxes, const Tensor& references,
                             Floats weights, bool for_second) {
  return apply(Encode{to_weights(weights)}, {"boxes", boxes}, {"references", references},
               real_type(boxes, references), &grad, for_second);
}
RCNN_OP(
    encode_boxes_backward,
    "(Tensor grad, Tensor boxes, Tensor references, float[] weights, bool for_second) -> Tensor");

Tensor decode_boxes(const Tensor& deltas, const Tensor& references, Floats weights) {
  return apply(Decode{to_weights(weights)}, {"deltas", deltas}, {"references", references},
               real_type(deltas, references));
}
RCNN_OP(decode_boxes, "(Tensor deltas, Tensor references, float[] weights) -> Tensor");

Tensor decode_boxes_backward(const Tensor& grad, const Tensor& deltas, const Tensor& references,
                             Floats weights, bool for_second) {
  return apply(Decode{to_weights(weights)}, {"deltas", deltas}, {"references", references},
               real_type(deltas, references), &grad, for_second);
}
RCNN_OP(
    decode_boxes_backward,
    "(Tensor grad, Tensor deltas, Tensor references, float[] weights, bool for_second) -> Tensor");

OverlapLoss to_loss(int64_t measure, double eps) {
  require_number("eps", eps);
  return {to_enum("measure", measure, Measure::kComplete), eps};
}

Tensor box_iou_loss(const Tensor& boxes1, const Tensor& boxes2, int64_t measure, double eps) {
  return apply(to_loss(measure, eps), {"boxes1", boxes1}, {"boxes2", boxes2},
               real_type(boxes1, boxes2));
}
RCNN_OP(box_iou_loss, "(Tensor boxes1, Tensor boxes2, int measure, float eps) -> Tensor");

Tensor box_iou_loss_backward(const Tensor& grad, const Tensor& boxes1, const Tensor& boxes2,
                             int64_t measure, double eps, bool for_second) {
  return apply(to_loss(measure, eps), {"boxes1", boxes1}, {"boxes2", boxes2},
               real_type(boxes1, boxes2), &grad, for_second);
}
RCNN_OP(box_iou_loss_backward,
        "(Tensor grad, Tensor boxes1, Tensor boxes2, int measure, float eps, bool for_second) -> "
        "Tensor");

// Integers come back as integers, so they go through the type that holds them all.
Dtype exact_type(const Tensor& boxes) {
  return is_floating(boxes) ? real_type(boxes) : Dtype::kFloat64;
}

Clip to_clip(int64_t height, int64_t width) {
  require(height >= 0 && width >= 0, "size must not be negative, got (", height, ", ", width, ")");
  return {double(height), double(width)};
}

Tensor clip_boxes(const Tensor& boxes, int64_t height, int64_t width) {
  const Named named{"boxes", boxes};
  return cast(apply(to_clip(height, width), named, named, exact_type(boxes)), boxes.scalar_type());
}
RCNN_OP(clip_boxes, "(Tensor boxes, SymInt height, SymInt width) -> Tensor");

Tensor clip_boxes_backward(const Tensor& grad, const Tensor& boxes, int64_t height, int64_t width) {
  const Named named{"boxes", boxes};
  return apply(to_clip(height, width), named, named, real_type(boxes), &grad);
}
RCNN_OP(clip_boxes_backward, "(Tensor grad, Tensor boxes, SymInt height, SymInt width) -> Tensor");

Convert to_convert(int64_t from, int64_t to) {
  return {to_enum("in_fmt", from, BoxFormat::kCxcywh), to_enum("out_fmt", to, BoxFormat::kCxcywh)};
}

Tensor convert_boxes(const Tensor& boxes, int64_t from, int64_t to) {
  const Named named{"boxes", boxes};
  return apply(to_convert(from, to), named, named, real_type(boxes));
}
RCNN_OP(convert_boxes, "(Tensor boxes, int in_fmt, int out_fmt) -> Tensor");

Tensor convert_boxes_backward(const Tensor& grad, const Tensor& boxes, int64_t from, int64_t to) {
  const Named named{"boxes", boxes};
  return apply(to_convert(from, to), named, named, real_type(boxes), &grad);
}
RCNN_OP(convert_boxes_backward, "(Tensor grad, Tensor boxes, int in_fmt, int out_fmt) -> Tensor");

Tensor box_area(const Tensor& boxes, int64_t format) {
  const Named named{"boxes", boxes};
  return apply(Area{to_enum("fmt", format, BoxFormat::kCxcywh)}, named, named, real_type(boxes));
}
RCNN_OP(box_area, "(Tensor boxes, int fmt) -> Tensor");

Tensor box_area_backward(const Tensor& grad, const Tensor& boxes, int64_t format) {
  const Named named{"boxes", boxes};
  return apply(Area{to_enum("fmt", format, BoxFormat::kCxcywh)}, named, named, real_type(boxes),
               &grad);
}
RCNN_OP(box_area_backward, "(Tensor grad, Tensor boxes, int fmt) -> Tensor");

Tensor large_boxes(const Tensor& boxes, double min_size) {
  Call call("boxes", boxes);
  require_boxes("boxes", boxes, 4, 1);
  require_number("min_size", min_size);
  const Sizes sizes = boxes.sizes();
  const Tensor large = call.empty(Sizes(sizes.data(), sizes.size() - 1), ScalarType::Bool);
  const Dtype dtype = real_type(boxes);
  run(LargeBoxes{dtype, large.numel(), call.read("boxes", boxes, dtype), min_size,
                 data<bool>(large)},
      call);
  return large;
}
RCNN_OP(large_boxes, "(Tensor boxes, float min_size) -> Tensor");

}  // namespace
}  // namespace rcnn
