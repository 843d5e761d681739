// IoU of rotated boxes, with no polygon clipping and so no special cases.
//
// In the frame of box a, which is then [-w, w] x [-h, h], Green's theorem gives the shared area as
// the integral of clamp(y, -h, h) dx round the outline of b, over the part with |x| <= w. That is
// continuous in the corners, so identical and edge-sharing boxes are ordinary. It runs in double,
// since a thin box needs its corners to a fraction of its thickness.
#pragma once

#include "geometry/box.h"
#include "geometry/elementary.h"

namespace rcnn {

template <class F>
struct RotatedBox {
  F x, y, half_width, half_height, cos, sin;

  RCNN_INLINE F area() const { return F(4) * half_width * half_height; }
  RCNN_INLINE F reach_x() const {
    return magnitude(half_width * cos) + magnitude(half_height * sin);
  }
  RCNN_INLINE F reach_y() const {
    return magnitude(half_width * sin) + magnitude(half_height * cos);
  }
  RCNN_INLINE Box<F> bounds() const {
    return {x - reach_x(), y - reach_y(), x + reach_x(), y + reach_y()};
  }
  RCNN_INLINE auto is_finite() const { return half_width == half_width; }

  // This box as seen from the frame in which `frame` is upright and centred.
  RCNN_INLINE RotatedBox relative_to(const RotatedBox& frame) const {
    const F dx = x - frame.x, dy = y - frame.y;
    return {dx * frame.cos - dy * frame.sin,
            dx * frame.sin + dy * frame.cos,
            half_width,
            half_height,
            cos * frame.cos + sin * frame.sin,
            sin * frame.cos - cos * frame.sin};
  }
  template <class G>
  RCNN_INLINE RotatedBox<G> as() const {
    return {G(x), G(y), G(half_width), G(half_height), G(cos), G(sin)};
  }
};

// From (cx, cy, w, h, degrees anticlockwise). A negative side is empty. A non-finite box gets a NaN
// width.
template <class T>
RCNN_INLINE RotatedBox<double> read_rotated(const T* v) {
  const double poison = Box<T>{v[0], v[1], v[2], v[3]}.poison() + nan_unless_finite(v[4]);
  const Rotation turn = rotation_by_degrees(v[4]);
  return {v[0],     v[1],    at_least(0.5 * v[2], 0.0) + poison, at_least(0.5 * v[3], 0.0),
          turn.cos, turn.sin};
}

// The integral along (x, y) + t (dx, dy) for t in [0, 1]. Its integrand is linear between the
// places where the edge crosses y = -h and y = h, so three midpoints give it exactly.
template <class F>
RCNN_INLINE F clamped_edge_integral(F x, F y, F dx, F dy, F w, F h) {
  const F per_x = ratio(F(1), dx), per_y = ratio(F(1), dy);
  const F left = (-w - x) * per_x, right = (w - x) * per_x;
  const F top = (-h - y) * per_y, bottom = (h - y) * per_y;
  const F t0 = clamp(min(left, right), F(0), F(1)), t3 = clamp(max(left, right), F(0), F(1));
  const F t1 = clamp(min(top, bottom), t0, t3), t2 = clamp(max(top, bottom), t0, t3);
  const auto piece = [&](F from, F to) {
    return (to - from) * clamp(y + F(0.5) * (from + to) * dy, -h, h);
  };
  return dx * (piece(t0, t1) + piece(t1, t2) + piece(t2, t3));
}

// How far apart the boxes lie along the axis that separates them best; negative if they overlap.
template <class F>
RCNN_INLINE F separation(const RotatedBox<F>& a, const RotatedBox<F>& b) {
  const auto along_sides = [](const RotatedBox<F>& frame, const RotatedBox<F>& other) {
    const RotatedBox<F> seen = other.relative_to(frame);
    return max(magnitude(seen.x) - seen.reach_x() - frame.half_width,
               magnitude(seen.y) - seen.reach_y() - frame.half_height);
  };
  return max(along_sides(a, b), along_sides(b, a));
}

RCNN_INLINE bool any(bool condition) { return condition; }

template <class F>
RCNN_INLINE F rotated_iou(const RotatedBox<F>& a, const RotatedBox<F>& b) {
  F shared = F(0);
  const auto overlapping = separation(a, b) < F(0);
  if (any(overlapping)) {
    const RotatedBox<F> seen = b.relative_to(a);
    const F ux = seen.half_width * seen.cos, uy = -(seen.half_width * seen.sin);
    const F vx = seen.half_height * seen.sin, vy = seen.half_height * seen.cos;
    const auto edge = [&](F x, F y, F dx, F dy) {
      return clamped_edge_integral(seen.x + x, seen.y + y, dx + dx, dy + dy, a.half_width,
                                   a.half_height);
    };
    const F outline = edge(vx - ux, vy - uy, ux, uy) + edge(ux + vx, uy + vy, -vx, -vy) +
                      edge(ux - vx, uy - vy, -ux, -uy) + edge(-ux - vx, -uy - vy, vx, vy);
    shared = select(overlapping, clamp(outline, F(0), min(a.area(), b.area())), F(0));
  }
  return ratio(shared, a.area() + b.area() - shared);
}

}  // namespace rcnn
