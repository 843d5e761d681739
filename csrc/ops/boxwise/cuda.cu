// One launch, a thread a box, with no intermediate tensors.
#include "cuda/launch.h"
#include "ops/boxwise/op.h"

namespace rcnn {
namespace {

template <class T, class Function>
__global__ void __launch_bounds__(kThreads) apply(const Boxwise<Function> op) {
  using Result = ResultOf<Function, T>;
  const int64_t i = item();
  if (i >= op.count) return;
  const Box<T> a = static_cast<const Box<T>*>(op.first)[i];
  const Box<T> b = static_cast<const Box<T>*>(op.second)[i];
  if (op.grad) {
    static_cast<Box<T>*>(op.out)[i] = op.gradient(a, b, static_cast<const Result*>(op.grad)[i]);
  } else {
    static_cast<Result*>(op.out)[i] = op.function(a, b);
  }
}

template <class T>
__global__ void mark_large(const LargeBoxes op) {
  if (item() >= op.count) return;
  op.large[item()] = is_large(static_cast<const Box<T>*>(op.boxes)[item()], T(op.min_size));
}

}  // namespace

template <class Function>
void run(const Boxwise<Function>& op, Context& context) {
  with_real(op.dtype, [&](auto real) {
    launch_items(apply<decltype(real), Function>, op.count, context, op);
  });
}
RCNN_INSTANTIATE_BOXWISE;

void run(const LargeBoxes& op, Context& context) {
  with_real(op.dtype,
            [&](auto real) { launch_items(mark_large<decltype(real)>, op.count, context, op); });
}

}  // namespace rcnn
