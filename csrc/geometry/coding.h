// R-CNN's box regression: centre shifts in units of the reference's size, and log size ratios.
// Deltas and weights reuse Box's four fields for x, y, width and height.
#pragma once

#include "geometry/box.h"
#include "geometry/elementary.h"

namespace rcnn {

constexpr double kMaxLogScale = 4.135166556742356;  // log(1000 / 16)
constexpr double kMinEncodedSide = 1e-6;            // keeps an empty box's deltas finite

template <class F>
RCNN_INLINE Box<F> encode(Box<F> box, Box<F> reference, Box<F> weights) {
  const F least = F(Scalar<F>(kMinEncodedSide));
  const F w = at_least(reference.width(), least), h = at_least(reference.height(), least);
  return {weights.x1 * (box.centre_x() - reference.centre_x()) / w,
          weights.y1 * (box.centre_y() - reference.centre_y()) / h,
          weights.x2 * log(at_least(box.width(), least) / w),
          weights.y2 * log(at_least(box.height(), least) / h)};
}

template <class F>
RCNN_INLINE Box<F> decode(Box<F> deltas, Box<F> reference, Box<F> weights) {
  const F most = F(Scalar<F>(kMaxLogScale));
  const F x = deltas.x1 / weights.x1 * reference.width() + reference.centre_x();
  const F y = deltas.y1 / weights.y1 * reference.height() + reference.centre_y();
  const F w = F(0.5) * (exp(at_most(deltas.x2 / weights.x2, most)) * reference.width());
  const F h = F(0.5) * (exp(at_most(deltas.y2 / weights.y2, most)) * reference.height());
  return {x - w, y - h, x + w, y + h};
}

template <class T>
RCNN_INLINE Box<T> place_anchor(Box<T> cell_anchor, int64_t y, int64_t x) {
  return cell_anchor + Box<T>{T(x), T(y), T(x), T(y)};
}

}  // namespace rcnn
