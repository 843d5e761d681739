#include "cuda/launch.h"
#include "ops/anchors/op.h"

namespace rcnn {
namespace {

template <class T>
__global__ void generate(const AnchorGrid grid, Box<T>* anchors) {
  if (item() < grid.size()) anchors[item()] = grid.at<T>(item());
}

}  // namespace

void run(const GenerateAnchors& op, Context& context) {
  with_real(op.dtype, [&](auto real) {
    using T = decltype(real);
    launch_items(generate<T>, op.grid.size(), context, op.grid, static_cast<Box<T>*>(op.anchors));
  });
}

}  // namespace rcnn
