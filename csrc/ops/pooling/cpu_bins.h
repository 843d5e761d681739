// The inner loops: one RoI, one block of channels, between a map's rows and a tile of bins.
#pragma once

#include "ops/pooling/cpu_runs.h"

namespace rcnn {

// The columns' taps are taken a few at a time, so that their offsets and weights stay in registers.
// Calls pass(integral constant count, column bin, where its taps start, whether they are its
// first).
template <class T, class Pass>
RCNN_INLINE void for_each_pass(const AxisTaps<T>& across, Span columns, Pass pass) {
  for (int done = 0; done < across.count; done += kTapsPerPass) {
    const auto all_columns = [&](auto count) {
      for (int x = columns.begin; x < columns.end; ++x)
        pass(count, x, across.start(x) + done, done == 0);
    };
    switch (across.count - done) {
      case 1:
        all_columns(std::integral_constant<int, 1>{});
        break;
      case 2:
        all_columns(std::integral_constant<int, 2>{});
        break;
      case 3:
        all_columns(std::integral_constant<int, 3>{});
        break;
      default:
        all_columns(std::integral_constant<int, kTapsPerPass>{});
    }
  }
}

// One grid of one RoI. Its tile holds kCount channels for each bin of `range`.
template <class T, int kCount>
struct SeparableBins {
  using L = Lanes<T, kCount>;
  using Part = typename L::Part;
  using Indices = Lanes<Signed<T>, kCount>;

  const AxisTaps<T>&down, &across;
  const BinRange range, live;

  RCNN_INLINE SeparableBins(const AxisTaps<T>* axes, BinRange range)
      : down(axes[kDown]),
        across(axes[kAcross]),
        range(range),
        live{range.rows.within(down.bins), range.columns.within(across.bins)} {}

  bool all_live() const { return !live.rows.empty() && live.size() == range.size(); }
  RCNN_INLINE int64_t slot(int y, int x) const {
    return int64_t((y - range.rows.begin) * range.columns.size() + x - range.columns.begin) *
           kCount;
  }

  template <class S>
  void sum(const Rows<const S>& map, T* tile) const {
    for_each_pass(across, live.columns, [&](auto count, int x, int64_t tap, bool first) {
      const auto columns = columns_at<count>(tap, map.pixel_stride);
      for (int y = live.rows.begin; y < live.rows.end; ++y) {
        L total = first ? L::all(0) : L::load(tile + slot(y, x));
        for (int64_t j = down.start(y); j < down.start(y + 1); ++j) {
          const S* row = map[down.pixels[j]];
          L line = L::load(row + columns.offsets[0]).times(columns.weights[0]);
          RCNN_UNROLL
          for (int i = 1; i < count.value; ++i) {
            line = line.plus(L::load(row + columns.offsets[i]), columns.weights[i]);
          }
          total = total.plus(line, Part(down.weights[j]));
        }
        total.store(tile + slot(y, x));
      }
    });
  }

  // The transpose of sum.
  void spread(const T* tile, const Rows<T>& map) const {
    for_each_pass(across, live.columns, [&](auto count, int x, int64_t tap, bool) {
      const auto columns = columns_at<count>(tap, kCount);
      for (int y = live.rows.begin; y < live.rows.end; ++y) {
        const L grad = L::load(tile + slot(y, x));
        for (int64_t j = down.start(y); j < down.start(y + 1); ++j) {
          T* row = map[down.pixels[j]];
          const L line = grad.times(Part(down.weights[j]));
          RCNN_UNROLL
          for (int i = 0; i < count.value; ++i) {
            T* pixel = row + columns.offsets[i];
            L::load(pixel).plus(line, columns.weights[i]).store(pixel);
          }
        }
      }
    });
  }

  // Skips NaN. With kWatch, returns whether there may have been one.
  template <bool kWatch, class S>
  bool maximum(const Rows<const S>& map, T lowest, T* tile) const {
    L witness = L::all(0);
    with_known_count(down.count, [&](auto rows) {
      for_each_pass(across, live.columns, [&](auto count, int x, int64_t tap, bool first) {
        const auto columns = columns_at<count>(tap, map.pixel_stride);
        const int* ys = down.pixels + down.start(live.rows.begin);
        T* out = tile + slot(live.rows.begin, x);
        const int64_t step = int64_t(range.columns.size()) * kCount;
        L total = L::all(0);
        for (int left = live.rows.size(); left > 0; --left, ys += rows, out += step) {
          L best = first ? L::all(lowest) : L::load(out);
          for (int j = 0; j < rows; ++j) {
            const S* row = map[ys[j]];
            L line = L::all(0);
            RCNN_UNROLL
            for (int i = 0; i < count.value; ++i) {
              const L value = L::load(row + columns.offsets[i]);
              best = L::from([&](int p) { return max(value[p], best[p]); });
              if (kWatch) line = i ? line + value : value;
            }
            if (kWatch) total = total + line;
          }
          best.store(out);
        }
        if (kWatch) witness = witness.plus(total, Part(0));
      });
    });
    return std::any_of(witness.parts, witness.parts + L::kParts,
                       [](Part p) { return any(p != p); });
  }

  // The first maximum in row-major order, and where it is.
  template <bool kPropagate, class S>
  void locate_maximum(const Rows<const S>& map, int width, T* tile, Signed<T>* places) const {
    using Index = typename Indices::Part;
    if constexpr (kCount == 1 && !kPropagate) return locate_along_rows(map, width, tile, places);
    with_known_count(across.count, [&](auto columns) {
      for (int x = live.columns.begin; x < live.columns.end; ++x) {
        const int* const xs = across.pixels + across.start(x);
        const int* ys = down.pixels + down.start(live.rows.begin);
        const int64_t rows = down.count, step = int64_t(range.columns.size()) * kCount;
        int64_t out = slot(live.rows.begin, x);
        for (int left = live.rows.size(); left > 0; --left, ys += rows, out += step) {
          L best = L::all(lowest_value<T>(kPropagate));
          Indices place = Indices::all(kPropagate ? ys[0] * width + xs[0] : -1);
          for (int j = 0; j < rows; ++j) {
            const S* const row = map[ys[j]];
            const Index start = Index(ys[j] * width);
            for (int i = 0; i < columns; ++i) {
              const L value = L::load(row + xs[i] * map.pixel_stride);
              const Index here = start + Index(xs[i]);
              RCNN_UNROLL
              for (int p = 0; p < L::kParts; ++p) {
                auto better = value[p] > best[p];
                if constexpr (kPropagate) better = better | (value[p] != value[p]);
                place.parts[p] = select(better, here, place[p]);
                best.parts[p] =
                    kPropagate ? select(better, value[p], best[p]) : max(value[p], best[p]);
              }
            }
          }
          best.store(tile + out);
          place.store(places + out);
        }
      }
    });
  }

  // The maxima of a grid whose every bin is a block of those of a finer one, as in (6, 3, 2, 1).
  template <class Count>
  static RCNN_INLINE void coarsen(const T* fine, const Grid& from, T* tile, const Grid& to,
                                  Count factor) {
    for (int64_t y = 0; y < to.rows; ++y) {
      for (int64_t x = 0; x < to.columns; ++x) {
        L best = L::all(-kInfinity<T>);
        for (int j = 0; j < factor; ++j) {
          const T* line = fine + ((y * factor + j) * from.columns + x * factor) * kCount;
          for (int i = 0; i < factor; ++i) {
            const L value = L::load(line + i * kCount);
            best = L::from([&](int p) { return max(value[p], best[p]); });
          }
        }
        best.store(tile + (y * to.columns + x) * kCount);
      }
    }
  }

 private:
  // A single channel has its vectors run along the rows: first the best row, then its best pixel.
  template <class S>
  void locate_along_rows(const Rows<const S>& map, int width, T* tile, Signed<T>* places) const {
    for (int y = live.rows.begin; y < live.rows.end; ++y) {
      const Span ys = down.window(y);
      for (int x = live.columns.begin; x < live.columns.end; ++x) {
        const Span xs = across.window(x);
        const int64_t stride = map.pixel_stride;
        T best = lowest_value<T>(false);
        int best_row = -1, column = xs.begin;
        for (int row = ys.begin; row < ys.end; ++row) {
          const T line = row_maximum(map[row] + xs.begin * stride, xs.size(), stride);
          best_row = line > best ? row : best_row, best = max(line, best);
        }
        if (best_row >= 0) {
          while (column + 1 < xs.end && T(map[best_row][column * stride]) != best) ++column;
          best = T(map[best_row][column * stride]);  // the sign of a zero
        }
        tile[slot(y, x)] = best;
        places[slot(y, x)] = best_row < 0 ? -1 : best_row * width + column;
      }
    }
  }

  // Skips NaN.
  template <class S>
  static RCNN_INLINE T row_maximum(const S* row, int count, int64_t stride) {
    using V = Vec<T>;
    T best = lowest_value<T>(false);
    if (stride != 1 || count < V::kSize) {
      for (int i = 0; i < count; ++i) best = max(T(row[i * stride]), best);
      return best;
    }
    V lanes = max(V::load(row + count - V::kSize), V(best));
    for (int i = 0; i + V::kSize < count; i += V::kSize) lanes = max(V::load(row + i), lanes);
    return reduce_max(lanes);
  }

  template <int kTaps>
  struct Columns {
    int64_t offsets[kTaps];
    Part weights[kTaps];
  };
  template <int kTaps>
  RCNN_INLINE Columns<kTaps> columns_at(int64_t tap, int64_t pixel_stride) const {
    Columns<kTaps> found;
    RCNN_UNROLL
    for (int i = 0; i < kTaps; ++i) {
      found.offsets[i] = across.pixels[tap + i] * pixel_stride;
      found.weights[i] = Part(across.weights[tap + i]);
    }
    return found;
  }
};

// Calls visit(bin, y, x, weight) for every read of a rotated RoI.
template <class T, class Visit>
RCNN_INLINE void for_each_rotated_tap(const Pooling& op, const RoiPlan<T>& roi, Visit visit) {
  const RotatedBins<T> bins = Region<T>(op, roi.number).rotated_bins();
  for (int row = 0, bin = 0; row < op.grids[0].rows; ++row) {
    for (int column = 0; column < op.grids[0].columns; ++column, ++bin) {
      bins.for_each_tap(row, column, roi.rows, roi.columns,
                        [&](int y, int x, T weight) { visit(int64_t(bin), y, x, weight); });
    }
  }
}

}  // namespace rcnn
