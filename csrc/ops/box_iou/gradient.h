#pragma once

#include "geometry/dual.h"
#include "geometry/overlap.h"

namespace rcnn {

// What one element of the matrix adds to the gradient of `box`. Every measure is symmetric, so it
// does not matter which of the two arguments the box came from.
template <class F>
RCNN_INLINE Box<F> pair_gradient(Measure measure, Box<F> box, Box<F> other, Scalar<F> eps, F grad) {
  const Dual<F> value = overlap<false>(measure, seed(box.nan_if_infinite(), true),
                                       seed(other.nan_if_infinite(), false), eps);
  return select_box(value.value == value.value, pull_back(value, grad), Dual<F>(0).slope);
}

}  // namespace rcnn
