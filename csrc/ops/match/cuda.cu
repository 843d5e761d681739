// A thread keeps its candidate in registers while the targets pass through shared memory. A
// target's best IoU is an atomic maximum, which does not depend on order; a second launch promotes
// the candidates that reach it.
#include "cuda/collective.h"
#include "ops/match/op.h"

namespace rcnn {
namespace {

// IoUs are not negative, so their bits are ordered as they are.
template <class T>
using IouBits = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;

template <class T, bool kPromote>
__global__ void __launch_bounds__(kThreads) match(const MatchBoxes op, IouBits<T>* target_best) {
  __shared__ Box<T> targets[kThreads];
  const bool present = item() < op.candidate_count;
  const Box<T> box =
      present ? static_cast<const Box<T>*>(op.candidates)[item()].nan_if_infinite() : Box<T>{};
  int64_t best_target = -1;
  T best = 0;
  bool promoted = false;
  for (int64_t first = 0; first < op.target_count; first += kThreads) {
    const int count = min<int64_t>(kThreads, op.target_count - first);
    __syncthreads();
    if (int(threadIdx.x) < count) {
      targets[threadIdx.x] =
          static_cast<const Box<T>*>(op.targets)[first + threadIdx.x].nan_if_infinite();
    }
    __syncthreads();
    for (int t = 0; t < count; ++t) {
      const Box<T> target = targets[t];
      if (target.x1 != target.x1) continue;
      T iou = 0;
      if (intersection(target, box) > 0)
        iou = max(unguarded_iou(target, target.area(), box, box.area()), iou);
      if (iou > best || best_target < 0) best = iou, best_target = first + t;
      if constexpr (kPromote) {
        promoted |= iou > 0 && to_bits(iou) == target_best[first + t];
      } else if (target_best && ballot(iou > 0)) {
        const T most = warp_reduce(iou, [](T a, T b) { return max(a, b); });
        if (lane() == 0) atomicMax(&target_best[first + t], IouBits<T>(to_bits(most)));
      }
    }
  }
  if (promoted) op.matches[item()] = best_target;
  if (present && !kPromote) {
    op.matches[item()] =
        box.is_finite() ? label(best_target, best, T(op.low), T(op.high)) : kIgnored;
  }
}

}  // namespace

void run(const MatchBoxes& op, Context& context) {
  with_real(op.dtype, [&](auto real) {
    using T = decltype(real);
    IouBits<T>* best = nullptr;
    if (op.allow_low_quality && op.target_count) {
      best = context.scratch<IouBits<T>>(op.target_count);
      check(cudaMemsetAsync(best, 0, op.target_count * sizeof(T),
                            static_cast<cudaStream_t>(context.stream)));
    }
    launch_items(match<T, false>, op.candidate_count, context, op, best);
    if (best) launch_items(match<T, true>, op.candidate_count, context, op, best);
  });
}

}  // namespace rcnn
