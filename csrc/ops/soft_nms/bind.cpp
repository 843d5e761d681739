#include "binding/registry.h"
#include "binding/tensor.h"
#include "ops/soft_nms/op.h"

namespace rcnn {
namespace {

std::tuple<Tensor, Tensor> soft_nms(const Tensor& boxes, const Tensor& scores, double threshold,
                                    double sigma, double min_score, bool gaussian) {
  Call call("boxes", boxes);
  require_shape("boxes", boxes, {kAny, 4}, "N");
  const int64_t count = boxes.size(0);
  require_shape("scores", scores, {count});
  require_range("the number of boxes", count, 0, kMaxCount);
  require_number("iou_threshold", threshold);
  require_number("min_score", min_score);
  require(!gaussian || float(sigma) > 0, "sigma must be positive, got ", sigma);
  const Dtype dtype = real_type(boxes, scores);
  const Tensor indices = call.empty({count + 1}, ScalarType::Long);
  const Tensor final_scores = call.empty({count}, scalar_type(dtype));
  run(SoftNms{dtype, count, call.read("boxes", boxes, dtype), call.read("scores", scores, dtype),
              gaussian, threshold, sigma, min_score, data<int64_t>(indices), data(final_scores),
              data<int64_t>(indices) + count},
      call);
  const int64_t kept = read_last(indices);
  return {first_rows(indices, kept), first_rows(final_scores, kept)};
}
RCNN_OP(soft_nms,
        "(Tensor boxes, Tensor scores, float iou_threshold, float sigma, float min_score,"
        " bool gaussian) -> (Tensor, Tensor)");

}  // namespace
}  // namespace rcnn
