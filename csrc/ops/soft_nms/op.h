// Soft-NMS: take the best box, lower the scores of those that overlap it, and repeat.
#pragma once

#include "geometry/overlap.h"

namespace rcnn {

struct SoftNms {
  Dtype dtype;
  int64_t count;
  const void *boxes, *scores;
  bool gaussian;
  double threshold, sigma, min_score;
  int64_t* indices;
  void* final_scores;
  int64_t* kept;

  // The score of a box once `taken` has been taken. NaN marks a box that has dropped out.
  template <class F>
  RCNN_INLINE F decayed(F score, Box<F> box, Box<F> taken) const {
    using T = Scalar<F>;
    const F iou = max(unguarded_iou(taken, taken.area(), box, box.area()), F(0));
    const F weight = gaussian ? exp(-(iou * iou) / F(T(sigma)))
                              : select(iou > F(T(threshold)), F(1) - iou, F(1));
    return unless_low(score * weight);
  }
  template <class F>
  RCNN_INLINE F unless_low(F score) const {
    return select(score >= F(Scalar<F>(min_score)), score, F(kNaN<Scalar<F>>));
  }
};

void run(const SoftNms&, Context&);

}  // namespace rcnn
