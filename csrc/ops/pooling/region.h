// Where a RoI lies, and what each Rule makes of it.
#pragma once

#include "geometry/rotated_bins.h"
#include "ops/pooling/op.h"

namespace rcnn {

enum Axis { kDown, kAcross };

enum class Standing {
  kPooled,
  kNoMap,      // its area belongs to none of the maps: zeros
  kNotFinite,  // NaN
  kNoImage,    // an error on the CPU, NaN on a GPU
};

template <class T>
class Region {
 public:
  Standing standing = Standing::kNoMap;
  int map = 0;
  int64_t image = 0;

  RCNN_INLINE Region(const Pooling& op, int64_t k) : op_(op) {
    const bool indexed = op.rois_per_image == 0, rotated = op.rule == Rule::kRotated;
    box_ = static_cast<const T*>(op.rois) + k * (4 + indexed + rotated) + indexed;
    const Box<T> box{box_[0], box_[1], box_[2], box_[3]};
    const T index = indexed ? box_[-1] : T(0);
    if (box.poison() + nan_unless_finite(index) + nan_unless_finite(box_[3 + rotated]) != 0) {
      standing = Standing::kNotFinite;
    } else if (index < 0 || index >= T(op.images)) {
      standing = Standing::kNoImage;
    } else {
      image = indexed ? int64_t(index) : k / op.rois_per_image;
      const double area = min(max(box.area(), T(0)), std::numeric_limits<T>::max());
      for (int m = 0; m < op.map_count; ++m) {
        if (area >= op.maps[m].min_area && area < op.maps[m].max_area) {
          map = m, standing = Standing::kPooled;
        }
      }
    }
  }

  // What an empty bin holds, and every bin of a RoI that is not pooled.
  RCNN_INLINE T blank() const {
    return standing <= Standing::kNoMap || op_.derivative ? T(0) : kNaN<T>;
  }
  RCNN_INLINE T given_index() const { return box_[-1]; }

  // Returns visit(bin_at), where bin_at(b) gives a bin of the kind that the rule calls for.
  template <class Visit>
  RCNN_INLINE auto with_bins(Axis axis, int bins, Visit visit) const {
    if (op_.has_windows()) {
      const Span cells = window(axis);
      return visit([&](int b) { return WindowBin<T>{window_bin(axis, cells, bins, b)}; });
    }
    const Extent<T> whole = extent(axis);
    if (op_.rule == Rule::kPrecise)
      return visit([&](int b) { return IntegralBin<T>(whole, bins, b); });
    return visit([&](int b) { return SampledBin<T>(whole, bins, b, op_.sampling_ratio); });
  }
  template <class Visit>
  RCNN_INLINE auto with_bin(Axis axis, int bins, int bin, Visit visit) const {
    return with_bins(axis, bins, [&](auto bin_at) { return visit(bin_at(bin)); });
  }

  RCNN_INLINE Extent<T> extent(Axis axis) const {
    const T shift = op_.rule == Rule::kAlign ? T(0) : T(0.5);
    const T start = scaled(low(axis)) - shift, length = (scaled(low(axis) + 2) - shift) - start;
    const bool widened = op_.rule == Rule::kAlign && length < 1;
    const int moved = op_.derivative - 1;
    const T start_rate = moved == low(axis) ? scale() : T(0);
    const T end_rate = moved == low(axis) + 2 ? scale() : T(0);
    return {start,      widened ? T(1) : length,
            size(axis), moved == low(axis) || moved == low(axis) + 2,
            start_rate, widened ? T(0) : end_rate - start_rate};
  }

  // Unlike roi_pool, torchvision's ps_roi_pool leaves out the last cell of a box and of the map.
  RCNN_INLINE Span window(Axis axis) const {
    const T far = T(1 << 29);  // keeps the arithmetic within int
    const T from = clamp(scaled(low(axis)), -far, far),
            to = clamp(scaled(low(axis) + 2), -far, far);
    if (op_.rule < Rule::kCover)
      return {int(std::round(from)), int(std::round(to)) + !op_.sensitive()};
    const Span all{0, size(axis)};
    const int first = int(std::floor(from)), end = int(std::ceil(to));
    if (op_.rule == Rule::kCover) return Span{first, max(end, first + 1)}.within(all);
    const Span inner = Span{first + 1, end}.within(all);
    const int nearest = clamp(int(std::floor((from + to) / 2)), 0, all.end - 1);
    return inner.empty() ? Span{nearest, nearest + 1} : inner;
  }
  RCNN_INLINE Span window_bin(Axis axis, Span cells, int bins, int bin) const {
    if (op_.rule >= Rule::kCover) return pyramid_bin(cells, bins, bin);
    return rounded_bin<T>(cells, bins, bin).within({0, size(axis) - op_.sensitive()});
  }

  RCNN_INLINE RotatedBins<T> rotated_bins() const {
    const Rotation turn = rotation_by_degrees(box_[4]);
    const RotatedBox<T> box{scaled(0) - T(0.5),
                            scaled(1) - T(0.5),
                            at_least(scaled(2), T(0)) / 2,
                            at_least(scaled(3), T(0)) / 2,
                            T(turn.cos),
                            T(turn.sin)};
    const auto rate = [&](int number, T unit) { return op_.derivative == number ? unit : T(0); };
    const RotatedMotion<T> motion{op_.derivative != 0, rate(1, scale()), rate(2, scale()),
                                  rate(3, scale()),    rate(4, scale()), rate(5, T(kPi / 180))};
    return {box,         motion,       op_.grids[0].rows, op_.grids[0].columns, op_.sampling_ratio,
            size(kDown), size(kAcross)};
  }

 private:
  static RCNN_INLINE int low(Axis axis) { return axis == kDown ? 1 : 0; }
  RCNN_INLINE int size(Axis axis) const {
    return axis == kDown ? op_.maps[map].height : op_.maps[map].width;
  }
  RCNN_INLINE T scale() const { return T(op_.maps[map].scale); }
  // Bounded, so that no product of a coordinate and a sample's number overflows.
  RCNN_INLINE T scaled(int i) const { return clamp(box_[i] * scale(), T(-1e30), T(1e30)); }

  const Pooling& op_;
  const T* box_;
};

// The bins of a grid that one part of the channels has: all of them, or its own single one.
struct BinRange {
  Span rows, columns;

  RCNN_INLINE int size() const { return rows.size() * columns.size(); }
  static RCNN_INLINE BinRange of(const Pooling& op, const Grid& grid, int part) {
    if (!op.sensitive()) return {{0, grid.rows}, {0, grid.columns}};
    const int row = part / grid.columns, column = part % grid.columns;
    return {{row, row + 1}, {column, column + 1}};
  }
};

// What a maximum starts from.
template <class T>
RCNN_INLINE T lowest_value(bool propagates_nan) {
  return propagates_nan ? -kInfinity<T> : std::numeric_limits<T>::lowest();
}

}  // namespace rcnn
