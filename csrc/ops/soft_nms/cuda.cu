// Each step depends on the last, so one block runs them all in a single launch. A step lowers the
// scores and finds the next best in the same pass.
#include "cuda/collective.h"
#include "geometry/ranking.h"
#include "ops/soft_nms/op.h"

namespace rcnn {
namespace {

constexpr int kMaxThreads = 512;

template <class T>
__global__ void __launch_bounds__(kMaxThreads) take_in_turn(const SoftNms op, T* scores) {
  const auto* boxes = static_cast<const Box<T>*>(op.boxes);
  Ranked<T> taken = Ranked<T>::none();
  for (int64_t kept = 0;; ++kept) {
    const Box<T> taken_box = kept ? boxes[taken.index] : Box<T>{};
    Ranked<T> best = Ranked<T>::none();
    for (int64_t i = threadIdx.x; i < op.count; i += blockDim.x) {
      T score = kept ? scores[i] : static_cast<const T*>(op.scores)[i] + boxes[i].poison();
      if (i == taken.index) score = kNaN<T>;
      if (score == score && intersection(taken_box, boxes[i]) > 0) {
        score = op.decayed(score, boxes[i], taken_box);
      }
      scores[i] = score = op.unless_low(score);
      if (score == score) best = min(best, Ranked<T>::of(score, i));
    }
    taken = block_reduce(best, [](Ranked<T> a, Ranked<T> b) { return min(a, b); });
    if (threadIdx.x == 0 && taken.index < 0) *op.kept = kept;
    if (taken.index < 0) return;
    if (threadIdx.x == 0) {
      op.indices[kept] = taken.index, static_cast<T*>(op.final_scores)[kept] = taken.score();
    }
  }
}

}  // namespace

void run(const SoftNms& op, Context& context) {
  with_real(op.dtype, [&](auto real) {
    using T = decltype(real);
    const int threads = power_of_two_for(op.count, kWarp, kMaxThreads);
    launch(take_in_turn<T>, 1, threads, context, op, context.scratch<T>(op.count));
  });
}

}  // namespace rcnn
