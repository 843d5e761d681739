// Radix sort, then cpu_greedy.cpp. With a small max_output, only the best scores are ever sorted.
#include "ops/nms/cpu_select.h"

namespace rcnn {
namespace {

template <class T, class S, bool kRotated>
void suppress_row(const Nms& op, int64_t row) {
  using Shape = std::conditional_t<kRotated, RotatedBox<double>, Box<T>>;
  const S* scores = static_cast<const S*>(op.scores) + row * op.count;

  const auto best = [&](int64_t wanted) {
    return best_scores(scores, op.count, wanted, -kInfinity<S>, [](int64_t i) { return i; });
  };
  const auto describe = [op, row](Ranked<S> entry, Shape& shape, int64_t& group) {
    return read_candidate<T>(op, row * op.count + entry.index, shape, group);
  };
  const auto found =
      select_boxes<Shape, S>(T(op.threshold), op.max_output, op.groups, best, describe);

  int64_t* out = op.indices + row * op.max_output;
  for (const int32_t position : found.kept) *out++ = found.ranked[position].index;
  std::fill_n(out, op.max_output - found.kept.size(), -1);
  op.counts[row] = found.kept.size();
}

}  // namespace

void run(const Nms& op, Context&) {
  with_real(op.box_dtype, [&](auto real) {
    with_real(op.score_dtype, [&](auto score) {
      using T = decltype(real);
      using S = decltype(score);
      const auto suppress = op.rotated ? suppress_row<T, S, true> : suppress_row<T, S, false>;
      parallel_for(op.rows, 50.0 * op.count, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) suppress(op, row);
      });
    });
  });
}

}  // namespace rcnn
