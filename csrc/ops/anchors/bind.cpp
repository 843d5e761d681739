#include "ops/anchors/bind.h"

#include "binding/registry.h"

namespace rcnn {

AnchorGrid to_anchor_grid(Call& call, const Tensor& cell_anchors, Dtype dtype, int64_t height,
                          int64_t width, int64_t stride_y, int64_t stride_x) {
  require_shape("cell_anchors", cell_anchors, {kAny, 4}, "A");
  for (const int64_t side : {height, width}) require_range("grid_size", side, 0, kMaxCount);
  for (const int64_t stride : {stride_y, stride_x}) require_range("stride", stride, 1, kMaxCount);
  const int64_t per_cell = cell_anchors.size(0);
  require(double(height) * width * per_cell <= kMaxCount, "a grid may hold at most ", kMaxCount,
          " anchors, got ", height, " x ", width, " x ", per_cell);
  return {
      call.read("cell_anchors", cell_anchors, dtype), per_cell, height, width, stride_y, stride_x};
}

namespace {

Tensor generate_anchors(const Tensor& cell_anchors, int64_t height, int64_t width, int64_t stride_y,
                        int64_t stride_x) {
  Call call("cell_anchors", cell_anchors);
  const Dtype dtype = real_type(cell_anchors);
  const AnchorGrid grid =
      to_anchor_grid(call, cell_anchors, dtype, height, width, stride_y, stride_x);
  const Tensor anchors = call.empty({grid.size(), 4}, scalar_type(dtype));
  if (grid.size()) run(GenerateAnchors{dtype, grid, data(anchors)}, call);
  return anchors;
}
RCNN_OP(generate_anchors,
        "(Tensor cell_anchors, SymInt height, SymInt width, SymInt stride_y, SymInt stride_x) -> "
        "Tensor");

}  // namespace
}  // namespace rcnn
