// One pass, a vector of boxes at a time, with no intermediate tensors.
#include "cpu/shuffle.h"
#include "cpu/threads.h"
#include "ops/boxwise/op.h"

namespace rcnn {
namespace {

template <class T, class Function>
void apply(const Boxwise<Function>& shared) {
  using Result = ResultOf<Function, T>;
  constexpr int kLanes = Vec<T>::kSize;
  parallel_for(shared.count, kLanes, shared.grad ? 12 : 4, [&](int64_t begin, int64_t end) {
    const Boxwise<Function> op = shared;  // a copy that the stores cannot alias
    for (int64_t i = begin; i < end; i += kLanes) {
      const auto a = load_lanes(static_cast<const Box<T>*>(op.first) + i, end - i);
      const auto b = load_lanes(static_cast<const Box<T>*>(op.second) + i, end - i);
      if (op.grad) {
        const auto grad = load_lanes(static_cast<const Result*>(op.grad) + i, end - i);
        store_lanes(op.gradient(a, b, grad), static_cast<Box<T>*>(op.out) + i, end - i);
      } else {
        store_lanes(op.function(a, b), static_cast<Result*>(op.out) + i, end - i);
      }
    }
  });
}

template <class T>
void mark_large(const LargeBoxes& op) {
  parallel_for(op.count, 1, [&](int64_t begin, int64_t end) {
    const auto* __restrict boxes = static_cast<const Box<T>*>(op.boxes);
    bool* __restrict large = op.large;
    const T min_size = T(op.min_size);
    for (int64_t i = begin; i < end; ++i) large[i] = is_large(boxes[i], min_size);
  });
}

}  // namespace

template <class Function>
void run(const Boxwise<Function>& op, Context&) {
  with_real(op.dtype, [&](auto real) { apply<decltype(real)>(op); });
}
RCNN_INSTANTIATE_BOXWISE;

void run(const LargeBoxes& op, Context&) {
  with_real(op.dtype, [&](auto real) { mark_large<decltype(real)>(op); });
}

}  // namespace rcnn
