#include "binding/registry.h"
#include "binding/weights.h"
#include "ops/detections/op.h"

namespace rcnn {
namespace {

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> select_detections(
    const Tensor& scores, const Tensor& deltas, const Tensor& proposals, const Tensor& counts,
    const Tensor& image_sizes, double score_threshold, double iou_threshold, int64_t max_detections,
    Floats weights, double min_size) {
  Call call("scores", scores);
  require_shape("scores", scores, {kAny, kAny, kAny}, "BRC");
  SelectDetections op{real_type(scores, deltas, proposals), scores.size(0), scores.size(1),
                      scores.size(2), max_detections};
  require_shape("deltas", deltas, {op.images, op.proposal_count, 4 * op.classes});
  require_shape("proposals", proposals, {op.images, op.proposal_count, 4});
  require_shape("counts", counts, {op.images});
  require_shape("image_sizes", image_sizes, {op.images, 2});
  require_range("the number of scores an image", op.per_image(), 0, kMaxCount);
  require_range("max_detections", max_detections, 0, kMaxPadded);
  require_number("score_threshold", score_threshold);
  require_number("iou_threshold", iou_threshold);
  require_number("min_size", min_size);
  op.scores = call.read("scores", scores, op.dtype);
  op.deltas = call.read("deltas", deltas, op.dtype);
  op.proposals = call.read("proposals", proposals, op.dtype);
  op.image_sizes = call.read("image_sizes", image_sizes, op.dtype);
  op.proposal_counts = call.read_integers("counts", counts);
  op.weights = to_weights(weights);
  op.score_threshold = score_threshold, op.iou_threshold = iou_threshold, op.min_size = min_size;

  const Tensor boxes = call.empty({op.images, max_detections, 4}, scalar_type(op.dtype));
  const Tensor kept_scores = call.empty({op.images, max_detections}, scalar_type(op.dtype));
  const Tensor labels = call.empty({op.images, max_detections}, ScalarType::Long);
  const Tensor kept = call.empty({op.images}, ScalarType::Long);
  const Tensor candidates = call.empty({op.images, max_detections}, ScalarType::Long);
  op.boxes = data(boxes), op.kept_scores = data(kept_scores), op.labels = data<int64_t>(labels);
  op.counts = data<int64_t>(kept), op.candidates = data<int64_t>(candidates);
  if (op.per_image() && labels.numel()) {
    run(op, call);
  } else {
    fill(0, boxes, kept_scores, labels, kept), fill(-1, candidates);
  }
  return {boxes, kept_scores, labels, kept, candidates};
}
RCNN_OP(select_detections,
        "(Tensor scores, Tensor deltas, Tensor proposals, Tensor counts, Tensor image_sizes,"
        " float score_threshold, float iou_threshold, int max_detections, float[] weights,"
        " float min_size) -> (Tensor, Tensor, Tensor, Tensor, Tensor)");

}  // namespace
}  // namespace rcnn
