// Each anchor is one four-lane addition, so this runs at the speed of writing the result.
#include "cpu/threads.h"
#include "ops/anchors/op.h"

namespace rcnn {
namespace {

template <class T>
void generate(const GenerateAnchors& op) {
  parallel_for(op.grid.height, 2.0 * op.grid.width * op.grid.per_cell,
               [&](int64_t begin, int64_t end) {
                 const AnchorGrid grid = op.grid;
                 auto* __restrict out =
                     static_cast<Box<T>*>(op.anchors) + begin * grid.width * grid.per_cell;
                 for (int64_t y = begin; y < end; ++y) {
                   for (int64_t x = 0; x < grid.width; ++x) {
                     for (int64_t a = 0; a < grid.per_cell; ++a) *out++ = grid.at<T>(y, x, a);
                   }
                 }
               });
}

}  // namespace

void run(const GenerateAnchors& op, Context&) {
  with_real(op.dtype, [&](auto real) { generate<decltype(real)>(op); });
}

}  // namespace rcnn
