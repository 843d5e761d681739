// Axis-aligned boxes in continuous coordinates: pixel i covers [i, i + 1).
#pragma once

#include "geometry/number.h"

namespace rcnn {

template <class F>
struct Box {
  F x1, y1, x2, y2;

  RCNN_INLINE F width() const { return x2 - x1; }
  RCNN_INLINE F height() const { return y2 - y1; }
  RCNN_INLINE F area() const { return width() * height(); }
  RCNN_INLINE F centre_x() const { return x1 + F(0.5) * width(); }
  RCNN_INLINE F centre_y() const { return y1 + F(0.5) * height(); }

  // 0, or NaN if a coordinate is not finite.
  RCNN_INLINE F poison() const {
    return nan_unless_finite(x1) + nan_unless_finite(y1) + nan_unless_finite(x2) +
           nan_unless_finite(y2);
  }
  RCNN_INLINE auto is_finite() const { return poison() == F(0); }
  // An infinite box made NaN, so that all that is computed from it is NaN.
  RCNN_INLINE Box nan_if_infinite() const { return {x1 + poison(), y1, x2, y2}; }

  RCNN_INLINE Box operator+(Box b) const { return {x1 + b.x1, y1 + b.y1, x2 + b.x2, y2 + b.y2}; }
  RCNN_INLINE Box operator-(Box b) const { return {x1 - b.x1, y1 - b.y1, x2 - b.x2, y2 - b.y2}; }
  RCNN_INLINE Box operator*(F k) const { return {x1 * k, y1 * k, x2 * k, y2 * k}; }

  // In another number type: a copy for every lane of a vector, for one.
  template <class G>
  RCNN_INLINE Box<G> as() const {
    return {G(x1), G(y1), G(x2), G(y2)};
  }
};

template <class Mask, class F>
RCNN_INLINE Box<F> select_box(Mask condition, Box<F> yes, Box<F> no) {
  return {select(condition, yes.x1, no.x1), select(condition, yes.y1, no.y1),
          select(condition, yes.x2, no.x2), select(condition, yes.y2, no.y2)};
}

template <class F>
RCNN_INLINE Box<F> hull(Box<F> a, Box<F> b) {
  return {min(a.x1, b.x1), min(a.y1, b.y1), max(a.x2, b.x2), max(a.y2, b.y2)};
}

template <class F>
RCNN_INLINE Box<F> clip(Box<F> box, F height, F width) {
  return {clamp(box.x1, F(0), width), clamp(box.y1, F(0), height), clamp(box.x2, F(0), width),
          clamp(box.y2, F(0), height)};
}

template <class T>
RCNN_INLINE bool is_large(Box<T> box, T min_size) {
  return int(box.width() >= min_size) & int(box.height() >= min_size);  // no branch
}

enum class BoxFormat { kXyxy, kXywh, kCxcywh };

// Sizes pass through untouched between the two formats that hold them.
template <class F>
RCNN_INLINE Box<F> convert(Box<F> box, BoxFormat from, BoxFormat to) {
  const F half = F(0.5);
  const F w = from == BoxFormat::kXyxy ? box.width() : box.x2;
  const F h = from == BoxFormat::kXyxy ? box.height() : box.y2;
  if (from == BoxFormat::kXywh) box = {box.x1, box.y1, box.x1 + w, box.y1 + h};
  if (from == BoxFormat::kCxcywh) {
    box = {box.x1 - half * w, box.y1 - half * h, box.x1 + half * w, box.y1 + half * h};
  }
  if (to == BoxFormat::kXywh) return {box.x1, box.y1, w, h};
  if (to == BoxFormat::kCxcywh) return {(box.x1 + box.x2) * half, (box.y1 + box.y2) * half, w, h};
  return box;
}

}  // namespace rcnn
