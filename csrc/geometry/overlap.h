// IoU and its generalised, distance and complete forms.
#pragma once

#include "geometry/box.h"
#include "geometry/elementary.h"

namespace rcnn {

template <class F>
RCNN_INLINE F intersection(Box<F> a, Box<F> b) {
  return at_least(min(a.x2, b.x2) - max(a.x1, b.x1), F(0)) *
         at_least(min(a.y2, b.y2) - max(a.y1, b.y1), F(0));
}

// For comparisons: two empty boxes give NaN, which exceeds no threshold.
template <class F>
RCNN_INLINE F unguarded_iou(Box<F> a, F area_a, Box<F> b, F area_b) {
  const F shared = intersection(a, b);
  return shared / (area_a + area_b - shared);
}

template <class F>
RCNN_INLINE F plain_iou(Box<F> a, F area_a, Box<F> b, F area_b) {
  const F shared = intersection(a, b);
  return ratio(shared, area_a + area_b - shared);
}

enum class Measure { kIou, kGeneralized, kDistance, kComplete };

// A loss adds eps to every denominator, as torchvision's do; a matrix only to those of DIoU and
// CIoU.
template <bool kForLoss, class F>
RCNN_INLINE F overlap(Measure measure, Box<F> a, Box<F> b, Scalar<F> eps) {
  F shared = intersection(a, b);
  // Boxes that only touch have no gradient in a loss.
  if constexpr (kForLoss) shared = select(shared > F(0), shared, F(0));
  const F joint = a.area() + b.area() - shared;
  const F iou = ratio(shared, kForLoss ? joint + F(eps) : joint);
  if (measure == Measure::kIou) return iou;

  const Box<F> outer = hull(a, b);
  const F w = kForLoss ? outer.width() : at_least(outer.width(), F(0));
  const F h = kForLoss ? outer.height() : at_least(outer.height(), F(0));
  if (measure == Measure::kGeneralized) {
    return iou - ratio(w * h - joint, kForLoss ? w * h + F(eps) : w * h);
  }

  const F dx = ((a.x1 - b.x1) + (a.x2 - b.x2)) * F(0.5);
  const F dy = ((a.y1 - b.y1) + (a.y2 - b.y2)) * F(0.5);
  const F distance_iou = iou - ratio(dx * dx + dy * dy, w * w + h * h + F(eps));
  if (measure == Measure::kDistance) return distance_iou;

  const F turn = slope_angle(a.width(), a.height()) - slope_angle(b.width(), b.height());
  const F mismatch = F(Scalar<F>(4 / (kPi * kPi))) * turn * turn;
  const F alpha = frozen(ratio(mismatch, F(1) - iou + mismatch + F(eps)));
  return distance_iou - alpha * mismatch;
}

}  // namespace rcnn
