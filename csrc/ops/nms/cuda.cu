// Sort, then cuda_select.h.
#include "ops/nms/cuda_select.h"

namespace rcnn {
namespace {

template <class S>
struct Scores {
  const S* scores;
  int64_t count;

  RCNN_DEVICE Ranked<S> entry(int64_t row, int64_t i) const {
    const S score = i < count ? scores[row * count + i] : kNaN<S>;
    return score == score ? Ranked<S>::of(score, i) : Ranked<S>::none();
  }
};

template <class T>
struct Boxes {
  Nms op;

  template <class S, class Shape>
  RCNN_DEVICE bool describe(int64_t row, Ranked<S> entry, Shape& box, int64_t& group) const {
    return read_candidate<T>(op, row * op.count + entry.index, box, group);
  }
  template <class S, class Shape>
  RCNN_DEVICE void write(int64_t at, Ranked<S> entry, const Shape&) const {
    op.indices[at] = entry.index;
  }
};

template <class T, class S>
void suppress(const Nms& op, Context& context) {
  const Scores<S> scores{static_cast<const S*>(op.scores), op.count};
  const SortedRuns<S> ranked = best_of_rows<S>(scores, op.rows, op.count, op.count, context);
  if (op.rotated) {
    select_boxes<RotatedBox<double>>(Boxes<T>{op}, ranked, T(op.threshold), op.max_output, context);
  } else {
    select_boxes<Box<T>>(Boxes<T>{op}, ranked, T(op.threshold), op.max_output, context);
  }
}

}  // namespace

void run(const Nms& op, Context& context) {
  with_real(op.box_dtype, [&](auto real) {
    with_real(op.score_dtype,
              [&](auto score) { suppress<decltype(real), decltype(score)>(op, context); });
  });
}

}  // namespace rcnn
