// The inner loops: one RoI, one block of channels, between a map's rows and a tile of bins.
#pragma once

#include "ops/pooling/cpu_runs.h"

namespace rcnn {

// Pixel (y, x) of a block of channels is at starts[y - top] + x * pixel_stride.
template <class S>
struct Rows {
  S* const* starts;
  int top;
  int64_t pixel_stride;

  RCNN_INLINE S* operator[](int y) const { return starts[y - top]; }
};

// One block of channels of one grid of a RoI, in the pooled tensor and in its argmax.
template <class S, int kCount, class T>
RCNN_INLINE Strided<S> pooled_of(const Pooling& op, const RoiPlan<T>& roi, const Grid& grid,
                                 int part, int64_t channel) {
  return {static_cast<S*>(op.pooled) + op.pooled_at(roi.number, grid, channel, part),
          grid.channel_stride, grid.bin_stride, int(min<int64_t>(kCount, op.channels - channel))};
}
template <class I, int kCount, class T>
RCNN_INLINE Strided<I> argmax_of(const Pooling& op, const RoiPlan<T>& roi, const Grid& grid,
                                 int64_t channel) {
  return {op.argmax + op.argmax_at(roi.number, grid, channel, 0), grid.bins(), 1,
          int(min<int64_t>(kCount, op.channels - channel))};
}

// The columns' taps are taken a few at a time, so that their offsets and weights stay in registers.
// Calls pass(integral constant count, column bin, where its taps start, whether they are its
// first).
template <class T, class Pass>
RCNN_INLINE void for_each_pass(const AxisTaps<T>& across, Span columns, Pass pass) {
  for (int done = 0; done < across.count; done += 4) {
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
        all_columns(std::integral_constant<int, 4>{});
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
    for_each_pass(across, live.columns, [&](auto count, int x, int64_t tap, bool first) {
      const auto columns = columns_at<count>(tap, map.pixel_stride);
      for (int y = live.rows.begin; y < live.rows.end; ++y) {
        L best = first ? L::all(lowest) : L::load(tile + slot(y, x)), total = L::all(0);
        for (int64_t j = down.start(y); j < down.start(y + 1); ++j) {
          const S* row = map[down.pixels[j]];
          L line = L::all(lowest);
          RCNN_UNROLL
          for (int i = 0; i < count.value; ++i) {
            const L value = L::load(row + columns.offsets[i]);
            line = L::from([&](int p) { return max(value[p], line[p]); });
            if (kWatch) total = L::from([&](int p) { return total[p] + value[p]; });
          }
          best = L::from([&](int p) { return max(line[p], best[p]); });
        }
        best.store(tile + slot(y, x));
        if (kWatch) witness = witness.plus(total, Part(0));
      }
    });
    return std::any_of(witness.parts, witness.parts + L::kParts,
                       [](Part p) { return any(p != p); });
  }

  // The first maximum in row-major order, and where it is.
  template <bool kPropagate, class S>
  void locate_maximum(const Rows<const S>& map, int width, T* tile, Signed<T>* places) const {
    using Index = typename Indices::Part;
    for (int y = live.rows.begin; y < live.rows.end; ++y) {
      const int* ys = down.pixels + down.start(y);
      for (int x = live.columns.begin; x < live.columns.end; ++x) {
        const int* xs = across.pixels + across.start(x);
        L best = L::all(lowest_value<T>(kPropagate));
        Indices place = Indices::all(kPropagate ? ys[0] * width + xs[0] : -1);
        // A single channel has no vectors to keep busy, and does better to skip the padding.
        const int rows = kCount > 1 ? down.count : down.window(y).size();
        const int columns = kCount > 1 ? across.count : across.window(x).size();
        for (int j = 0; j < rows; ++j) {
          const S* row = map[ys[j]];
          for (int i = 0; i < columns; ++i) {
            const int column = kCount > 1 ? xs[i] : xs[0] + i;
            const L value = L::load(row + column * map.pixel_stride);
            const Index here = Index(ys[j] * width + column);
            RCNN_UNROLL
            for (int p = 0; p < L::kParts; ++p) {
              auto better = value[p] > best[p];
              if constexpr (kPropagate) better = better | (value[p] != value[p]);
              if constexpr (kCount == 1) {
                if (__builtin_expect(!better, true)) continue;
                keep_scalar();
              }
              place.parts[p] = select(better, here, place[p]);
              best.parts[p] =
                  kPropagate ? select(better, value[p], best[p]) : max(value[p], best[p]);
            }
          }
        }
        best.store(tile + slot(y, x));
        place.store(places + slot(y, x));
      }
    }
  }

  // Sends each bin's gradient to the pixel that `places` names.
  void route(const T* tile, const Signed<T>* places, int width, const Rows<T>& map) const {
    using Index = typename Indices::Part;
    for (int y = live.rows.begin; y < live.rows.end; ++y) {
      const Span ys = down.window(y);
      for (int x = live.columns.begin; x < live.columns.end; ++x) {
        const Span xs = across.window(x);
        // In a large window, finding each channel's pixel is quicker than trying them all.
        if (int64_t(ys.size()) * xs.size() > 2 * kCount) {
          for (int c = 0; c < kCount; ++c) {
            const int at = places[slot(y, x) + c], row = at / width, column = at % width;
            if (!ys.contains(row) || !xs.contains(column)) continue;
            map[row][int64_t(column) * kCount + c] += tile[slot(y, x) + c];
          }
          continue;
        }
        const L grad = L::load(tile + slot(y, x));
        const Indices place = Indices::load(places + slot(y, x));
        for (int row = ys.begin; row < ys.end; ++row) {
          T* pixel = map[row] + int64_t(xs.begin) * kCount;
          Index here = Index(row * width + xs.begin);
          for (int i = 0; i < xs.size(); ++i, pixel += kCount, here = here + Index(1)) {
            const L sum = L::load(pixel);
            L::from([&](int p) {
              return sum[p] + select(place[p] == here, grad[p], Part(0));
            }).store(pixel);
          }
        }
      }
    }
  }

  // The maxima of a grid whose every bin is a block of those of a finer one, as in (6, 3, 2, 1).
  static void coarsen(const T* fine, const Grid& from, T* tile, const Grid& to) {
    const int rows = from.rows / to.rows, columns = from.columns / to.columns;
    for (int64_t y = 0; y < to.rows; ++y) {
      for (int64_t x = 0; x < to.columns; ++x) {
        L best = L::all(-kInfinity<T>);
        for (int j = 0; j < rows; ++j) {
          const T* line = fine + ((y * rows + j) * from.columns + x * columns) * kCount;
          for (int i = 0; i < columns; ++i) {
            const L value = L::load(line + i * kCount);
            best = L::from([&](int p) { return max(value[p], best[p]); });
          }
        }
        best.store(tile + (y * to.columns + x) * kCount);
      }
    }
  }

 private:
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
