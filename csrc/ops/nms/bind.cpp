#include "binding/registry.h"
#include "binding/tensor.h"
#include "ops/nms/op.h"

namespace rcnn {
namespace {

using Groups = std::optional<Tensor>;

// Takes boxes of shape [..., N, 4 or 5] that the caller has checked.
Nms read_boxes(Call& call, const Tensor& boxes, const Tensor& scores, const Groups& groups,
               const char* groups_name, double threshold) {
  const Sizes sizes = boxes.sizes(), leading(sizes.data(), sizes.size() - 1);
  require_shape("scores", scores, leading);
  if (groups) require_shape(groups_name, *groups, leading);
  require_range("the number of boxes", leading.back(), 0, kMaxCount);
  require_number("iou_threshold", threshold);
  // Scores are only compared, so they go to a type that keeps them apart.
  Nms op{real_type(boxes), is_floating(scores) ? real_type(scores) : Dtype::kFloat64};
  op.rows = leading.size() > 1 ? leading[0] : 1, op.count = leading.back();
  op.rotated = sizes.back() == 5, op.threshold = threshold;
  op.boxes = call.read("boxes", boxes, op.box_dtype);
  op.scores = call.read("scores", scores, op.score_dtype);
  if (groups && is_floating(*groups)) {
    // Ids are only tested for equality, which their bits serve for. Taking them from 0 joins -0 and
    // 0.
    const Tensor ids = call.strided(groups_name, *groups, ScalarType::Double);
    const Tensor zeros = torch::stable::new_zeros(ids, {1});
    op.groups = static_cast<const int64_t*>(
        call.hold(dense(torch::stable::subtract(zeros, ids))).const_data_ptr());
  } else if (groups) {
    op.groups = call.read_integers(groups_name, *groups);
  }
  return op;
}

Tensor keep_all(const Tensor& boxes, const Tensor& scores, const Groups& groups, double threshold,
                int64_t numbers) {
  Call call("boxes", boxes);
  require_shape("boxes", boxes, {kAny, numbers}, "N");
  Nms op = read_boxes(call, boxes, scores, groups, "idxs", threshold);
  // The count rides at the end, to save an allocation.
  const Tensor indices = call.empty({op.count + 1}, ScalarType::Long);
  op.max_output = op.count, op.indices = data<int64_t>(indices), op.counts = op.indices + op.count;
  if (op.count == 0) return first_rows(indices, 0);
  run(op, call);
  return first_rows(indices, read_last(indices));
}

Tensor nms(const Tensor& boxes, const Tensor& scores, double threshold) {
  return keep_all(boxes, scores, std::nullopt, threshold, 4);
}
RCNN_OP(nms, "(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor");

Tensor batched_nms(const Tensor& boxes, const Tensor& scores, const Tensor& idxs,
                   double threshold) {
  return keep_all(boxes, scores, idxs, threshold, 4);
}
RCNN_OP(batched_nms, "(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor");

Tensor nms_rotated(const Tensor& boxes, const Tensor& scores, double threshold, Groups idxs) {
  return keep_all(boxes, scores, idxs, threshold, 5);
}
RCNN_OP(nms_rotated, "(Tensor boxes, Tensor scores, float iou_threshold, Tensor? idxs) -> Tensor");

std::tuple<Tensor, Tensor> nms_padded(const Tensor& boxes, const Tensor& scores, double threshold,
                                      int64_t max_output, Groups groups) {
  Call call("boxes", boxes);
  require_shape("boxes", boxes, {kAny, kAny, 4}, "BN");
  require_range("max_output", max_output, 0, kMaxPadded);
  Nms op = read_boxes(call, boxes, scores, groups, "groups", threshold);
  const Tensor indices = call.empty({op.rows, max_output}, ScalarType::Long);
  const Tensor counts = call.empty({op.rows}, ScalarType::Long);
  op.max_output = max_output, op.indices = data<int64_t>(indices),
  op.counts = data<int64_t>(counts);
  if (op.count && indices.numel()) {
    run(op, call);
  } else {
    fill(-1, indices), fill(0, counts);
  }
  return {indices, counts};
}
RCNN_OP(nms_padded,
        "(Tensor boxes, Tensor scores, float iou_threshold, SymInt max_output, Tensor? groups)"
        " -> (Tensor, Tensor)");

}  // namespace
}  // namespace rcnn
