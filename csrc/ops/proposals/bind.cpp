#include "ops/anchors/bind.h"

#include "binding/registry.h"
#include "ops/proposals/op.h"

namespace rcnn {
namespace {

using Tensors = std::vector<Tensor>;

// Either dense layout is read where it lies.
const void* read_map(Call& call, const char* name, const Tensor& map, Dtype dtype,
                     bool& channels_last) {
  const Tensor typed = call.strided(name, map, scalar_type(dtype));
  channels_last =
      !typed.is_contiguous() && has_strides(typed, channels_last_strides(typed.sizes()));
  return channels_last ? typed.const_data_ptr() : call.read(name, typed, dtype);
}

std::tuple<Tensor, Tensor, Tensor, Tensor> generate_proposals(
    Tensors objectness, Tensors deltas, Tensors cell_anchors, Ints strides,
    const Tensor& image_sizes, int64_t pre_nms_top_n, int64_t post_nms_top_n, double iou_threshold,
    double min_size, double score_threshold) {
  const size_t levels = objectness.size();
  require_range("the number of levels", levels, 1, kMaxLevels);
  require(deltas.size() == levels && cell_anchors.size() == levels && strides.size() == 2 * levels,
          "objectness, deltas, cell_anchors and strides must have one entry a level, got ", levels,
          ", ", deltas.size(), ", ", cell_anchors.size(), " and ", strides.size() / 2.0);
  require(pre_nms_top_n >= 0, "pre_nms_top_n must not be negative, got ", pre_nms_top_n);
  require_range("post_nms_top_n", post_nms_top_n, 0, kMaxPadded);
  require_number("iou_threshold", iou_threshold);
  require_number("min_size", min_size);
  require_number("score_threshold", score_threshold);
  require_shape("objectness", objectness[0], {kAny, kAny, kAny, kAny}, "BAHW");

  Call call("objectness", objectness[0]);
  GenerateProposals op{Dtype::kFloat32, objectness[0].size(0), min(pre_nms_top_n, kMaxCount),
                       post_nms_top_n, int(levels)};
  for (size_t l = 0; l < levels; ++l) {
    if (real_type(objectness[l], deltas[l], cell_anchors[l]) == Dtype::kFloat64)
      op.dtype = Dtype::kFloat64;
  }
  int64_t total = 0;
  for (size_t l = 0; l < levels; ++l) {
    require_shape("cell_anchors", cell_anchors[l], {kAny, 4}, "A");
    const int64_t per_cell = cell_anchors[l].size(0);
    require_shape("objectness", objectness[l], {op.images, per_cell, kAny, kAny}, "HW");
    const int64_t height = objectness[l].size(2), width = objectness[l].size(3);
    require_shape("deltas", deltas[l], {op.images, 4 * per_cell, height, width});
    ProposalLevel& level = op.levels[l];
    level.grid = to_anchor_grid(call, cell_anchors[l], op.dtype, height, width, strides[2 * l],
                                strides[2 * l + 1]);
    level.first_anchor = total, total += level.grid.size();
    require_range("the number of anchors", total, 0, kMaxCount);
    level.logits = read_map(call, "objectness", objectness[l], op.dtype, level.logits_last);
    level.deltas = read_map(call, "deltas", deltas[l], op.dtype, level.deltas_last);
  }
  require_shape("image_sizes", image_sizes, {op.images, 2});
  op.image_sizes = call.read("image_sizes", image_sizes, op.dtype);
  op.iou_threshold = iou_threshold, op.min_size = min_size, op.score_threshold = score_threshold;

  const Tensor boxes = call.empty({op.images, post_nms_top_n, 4}, scalar_type(op.dtype));
  const Tensor probabilities = call.empty({op.images, post_nms_top_n}, scalar_type(op.dtype));
  const Tensor counts = call.empty({op.images}, ScalarType::Long);
  const Tensor anchors = call.empty({op.images, post_nms_top_n}, ScalarType::Long);
  op.boxes = data(boxes), op.probabilities = data(probabilities);
  op.counts = data<int64_t>(counts), op.anchors = data<int64_t>(anchors);
  if (total && pre_nms_top_n && anchors.numel()) {
    run(op, call);
  } else {
    fill(0, boxes, probabilities, counts), fill(-1, anchors);
  }
  return {boxes, probabilities, counts, anchors};
}
RCNN_OP(generate_proposals,
        "(Tensor[] objectness, Tensor[] deltas, Tensor[] cell_anchors, SymInt[] strides,"
        " Tensor image_sizes, int pre_nms_top_n, int post_nms_top_n, float iou_threshold,"
        " float min_size, float score_threshold) -> (Tensor, Tensor, Tensor, Tensor)");

}  // namespace
}  // namespace rcnn
