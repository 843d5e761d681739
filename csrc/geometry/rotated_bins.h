// The bins of a rotated RoI. They are not separable, so they list their samples in two dimensions.
#pragma once

#include "geometry/bins.h"
#include "geometry/rotated.h"

namespace rcnn {

// How fast each number of a rotated box moves, where a derivative is taken.
template <class T>
struct RotatedMotion {
  bool moving;
  T x, y, width, height, radians;
};

template <class T>
class RotatedBins {
 public:
  // The box is in map coordinates, with pixel centres at the integers.
  RCNN_INLINE RotatedBins(const RotatedBox<T>& box, const RotatedMotion<T>& motion, int rows,
                          int columns, int sampling_ratio, int height, int width)
      : box_(box),
        motion_(motion),
        down_(box.half_height, rows, sampling_ratio),
        across_(box.half_width, columns, sampling_ratio),
        height_(height),
        width_(width) {}

  RCNN_INLINE Span rows_read() const { return reached(box_.y, box_.reach_y(), height_); }
  RCNN_INLINE Span columns_read() const { return reached(box_.x, box_.reach_x(), width_); }

  // Calls visit(y, x, weight) for each read that a bin makes of the given pixels. Only samples near
  // those pixels are tried, so the work is bounded by their number however large the box.
  template <class Visit>
  RCNN_INLINE void for_each_tap(int row, int column, Span ys, Span xs, Visit visit) const {
    const RotatedBox<T> pixels{T(0.5) * T(xs.begin + xs.end - 1),
                               T(0.5) * T(ys.begin + ys.end - 1),
                               T(0.5) * T(xs.size()) + 1,
                               T(0.5) * T(ys.size()) + 1,
                               T(1),
                               T(0)};
    const Box<T> near = pixels.relative_to(box_).bounds();
    const Span is = down_.between(row, near.y1, near.y2);
    const Span js = across_.between(column, near.x1, near.x2);
    const T share = T(1) / (T(down_.count) * T(across_.count));
    for (int i = is.begin; i < is.end; ++i) {
      for (int j = js.begin; j < js.end; ++j) {
        const T v = down_.position(row, i), u = across_.position(column, j);
        const T y = v * box_.cos - u * box_.sin + box_.y, x = v * box_.sin + u * box_.cos + box_.x;
        if (!(y >= T(-1) && y <= T(height_) && x >= T(-1) && x <= T(width_))) continue;
        const Interpolation<T> at_y(y, height_), at_x(x, width_);
        T rate_y = 0, rate_x = 0;
        if (motion_.moving) {
          const T du = motion_.width * ratio(u, 2 * box_.half_width) + motion_.radians * v;
          const T dv = motion_.height * ratio(v, 2 * box_.half_height) - motion_.radians * u;
          rate_y = at_y.flat ? T(0) : dv * box_.cos - du * box_.sin + motion_.y;
          rate_x = at_x.flat ? T(0) : dv * box_.sin + du * box_.cos + motion_.x;
        }
        RCNN_UNROLL
        for (int corner = 0; corner < 4; ++corner) {
          const int py = corner / 2 ? at_y.high : at_y.low, px = corner % 2 ? at_x.high : at_x.low;
          const T wy = corner / 2 ? at_y.high_weight : T(1) - at_y.high_weight;
          const T wx = corner % 2 ? at_x.high_weight : T(1) - at_x.high_weight;
          const T rate =
              (corner / 2 ? rate_y : -rate_y) * wx + (corner % 2 ? rate_x : -rate_x) * wy;
          if (ys.contains(py) && xs.contains(px))
            visit(py, px, (motion_.moving ? rate : wy * wx) * share);
        }
      }
    }
  }

 private:
  struct Side {
    T start, length;
    int count;

    RCNN_INLINE Side(T half, int bins, int sampling_ratio)
        : start(-half), length(2 * half / T(bins)), count(samples_in_bin(length, sampling_ratio)) {}
    RCNN_INLINE T position(int bin, int i) const {
      return start + T(bin) * length + (T(i) + T(0.5)) * length / T(count);
    }
    RCNN_INLINE Span between(int bin, T low, T high) const {
      const T origin = start + T(bin) * length;
      if (origin > high || origin + length < low) return {0, 0};
      if (count <= 2 || length <= 1) return {0, count};
      const T density = T(count) / length;
      return {int(clamp((low - origin) * density - 1, T(0), T(count))),
              int(clamp((high - origin) * density + 1, T(0), T(count)))};
    }
  };

  static RCNN_INLINE Span reached(T centre, T reach, int size) {
    return {int(clamp(centre - reach - 2, T(0), T(size))),
            int(clamp(centre + reach + 3, T(0), T(size)))};
  }

  RotatedBox<T> box_;
  RotatedMotion<T> motion_;
  Side down_, across_;
  int height_, width_;
};

}  // namespace rcnn
