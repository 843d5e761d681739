// A task pools one block of channels for a run of RoIs, from the top of the map down. Channels-last
// maps are read where they lie. Others are packed into that form a row at a time, only where some
// RoI reads, in a ring of rows just tall enough for one RoI, which stays in the cache. Where
// reads are sparse, sums go to cpu_planar.cpp, and maxima pack just the pixels that are read.
#include <tuple>

#include "cpu/stream.h"
#include "ops/pooling/cpu_bins.h"
#include "ops/pooling/cpu_kernels.h"

namespace rcnn {
namespace {

// One thread's buffers.
template <class S, int kCount>
class Pooler {
  using T = Real<S>;
  using L = Lanes<T, kCount>;
  using Bins = SeparableBins<T, kCount>;

 public:
  explicit Pooler(const Pooling& op)
      : op_(op), streams_(kCount > 1 && worth_streaming(op.roi_count * op.roi_stride * sizeof(S))) {
    const int64_t size = op.bins * kCount;
    tile_.reserve(size);
    if (op.maximum) places_.reserve(size);
    if (streams_) staged_.reserve(size);
    for (int g = 1; g < op.grid_count; ++g) {
      for (int finer = 0; finer < g; ++finer) {
        const Grid &from = op.grids[finer], &to = op.grids[g];
        const int factor = from.rows / to.rows;
        const bool divides = from.rows == factor * to.rows && from.columns == factor * to.columns;
        if (divides) sources_[g] = {finer, factor};
      }
    }
  }
  ~Pooler() {
    if (streams_) finish_streaming();
  }

  void pool_in_place(const RoiPlan<T>& roi, int64_t channel) {
    const FeatureMap& map = op_.maps[roi.map];
    const S** starts = stored_rows_.reserve(roi.rows.size());
    const S* const plane = plane_of<const S, kCount>(op_, roi.map, roi.image, 0, channel).data;
    const auto point_at = [&](int y) { starts[y - roi.rows.begin] = plane + y * map.row_stride; };
    if (roi.axes && op_.grid_count == 1) {
      for_each_pixel(roi.axes[kDown], point_at);
    } else {
      for (int y = roi.rows.begin; y < roi.rows.end; ++y) point_at(y);
    }
    if (kCount > 1) expect(roi, channel);
    pool(roi, Rows<const S>{starts, roi.rows.begin, map.column_stride}, channel);
  }

  void pool_packed(const RoiRun<T>& run, int64_t channel) {
    packer_.template walk<S>(op_, run, 0, channel, [&](const RoiPlan<T>& roi, const auto& rows) {
      if (&roi + 1 != run.end()) expect((&roi)[1], channel);
      pool(roi, rows, channel);
    });
  }

  // For one separable grid.
  void pool_sparse(const RoiPlan<T>& roi, int64_t channel) {
    const int64_t row_stride = op_.maps[roi.map].row_stride;
    const auto plane = plane_of<const S, kCount>(op_, roi.map, roi.image, 0, channel);
    const T** starts = packed_rows_.reserve(roi.rows.size());
    const int64_t most = int64_t(op_.grids[0].rows) * roi.axes[kDown].count;
    ring_.reset(min<int64_t>(most, roi.rows.size()), roi.columns.end);
    std::fill_n(starts, roi.rows.size(), nullptr);
    for_each_pixel(roi.axes[kDown], [&](int y) {
      if (starts[y - roi.rows.begin]) return;
      T* const row = ring_.take();
      starts[y - roi.rows.begin] = row;
      for_each_pixel(roi.axes[kAcross], [&](int64_t x) {
        const S* const pixel = plane.data + y * row_stride + x * plane.pixel_stride;
        RCNN_UNROLL
        for (int c = 0; c < kCount; ++c) {
          row[x * kCount + c] = T(pixel[min(c, plane.channels - 1) * plane.channel_stride]);
        }
      });
    });
    pool(roi, Rows<const T>{starts, roi.rows.begin, kCount}, channel);
  }

 private:
  template <class Visit>
  static RCNN_INLINE void for_each_pixel(const AxisTaps<T>& taps, Visit visit) {
    int last = -1;
    for (int64_t i = 0; i < taps.start(taps.bins.end); ++i) {
      if (taps.pixels[i] != last) visit(last = taps.pixels[i]);
    }
  }

  T* tile_of(const Grid& grid) const { return &tile_[grid.first_bin * kCount]; }
  Signed<T>* places_of(const Grid& grid) const { return &places_[grid.first_bin * kCount]; }

  void clear(int64_t first, int64_t bins, T value) {
    std::fill_n(&tile_[first * kCount], bins * kCount, value);
    if (op_.argmax) std::fill_n(&places_[first * kCount], bins * kCount, -1);
  }

  template <class Stored>
  RCNN_INLINE void pool(const RoiPlan<T>& roi, const Rows<const Stored>& rows, int64_t channel) {
    if (op_.rule == Rule::kRotated) {
      sum_rotated(roi, rows);
    } else if (op_.maximum) {
      take_maxima(roi, rows);
    } else {
      for (int g = 0; g < op_.grid_count; ++g) bins_of(roi, g).sum(rows, tile_of(op_.grids[g]));
    }
    write(roi, channel);
  }

  // Also zeroes the bins that are empty.
  RCNN_INLINE Bins bins_of(const RoiPlan<T>& roi, int g) {
    const Bins bins(roi.axes + 2 * g, BinRange::of(op_, op_.grids[g], 0));
    if (!bins.all_live()) clear(op_.grids[g].first_bin, bins.range.size(), 0);
    return bins;
  }

  template <class Stored>
  void sum_rotated(const RoiPlan<T>& roi, const Rows<const Stored>& rows) {
    clear(0, op_.bins, 0);
    for_each_rotated_tap(op_, roi, [&](int64_t bin, int y, int x, T weight) {
      const L value = L::load(rows[y] + x * rows.pixel_stride);
      T* const sum = &tile_[bin * kCount];
      L::load(sum).plus(value, typename L::Part(weight)).store(sum);
    });
  }

  // Finding where a maximum lies costs more than finding it, so that is done only if it is wanted.
  template <class Stored>
  void take_maxima(const RoiPlan<T>& roi, const Rows<const Stored>& rows) {
    const int width = op_.maps[roi.map].width;
    const T lowest = lowest_value<T>(op_.propagates_nan());
    bool located = op_.argmax;
    for (int g = 0; g < op_.grid_count; ++g) {
      const Grid& grid = op_.grids[g];
      T* const tile = tile_of(grid);
      if (const auto [finer, factor] = sources_[g]; factor && !located) {
        const Grid& from = op_.grids[finer];
        with_known_count(factor,
                         [&](auto n) { Bins::coarsen(tile_of(from), from, tile, grid, n); });
        continue;
      }
      const Bins bins = bins_of(roi, g);
      if (op_.propagates_nan()) {
        located = located || bins.template maximum<true>(rows, lowest, tile);
        if (located) bins.template locate_maximum<true>(rows, width, tile, places_of(grid));
      } else if (located) {
        bins.template locate_maximum<false>(rows, width, tile, places_of(grid));
      } else {
        bins.template maximum<false>(rows, lowest, tile);
      }
    }
  }

  RCNN_INLINE void expect(const RoiPlan<T>& roi, int64_t channel) const {
    for (int g = 0; g < op_.grid_count && !streams_; ++g) {
      const Grid& grid = op_.grids[g];
      prefetch(pooled_of<S, kCount>(op_, roi.number, grid, 0, channel), grid.bins());
      if (op_.argmax)
        prefetch(argmax_of<int32_t, kCount>(op_, roi.number, grid, channel), grid.bins());
    }
  }

  RCNN_INLINE void write(const RoiPlan<T>& roi, int64_t channel) {
    for (int g = 0; g < op_.grid_count; ++g) {
      const Grid& grid = op_.grids[g];
      const int bins = grid.bins();
      deliver(tile_of(grid), bins, pooled_of<S, kCount>(op_, roi.number, grid, 0, channel));
      if (op_.argmax)
        deliver(places_of(grid), bins, argmax_of<int32_t, kCount>(op_, roi.number, grid, channel));
    }
  }

  template <class Lane, class Out>
  RCNN_INLINE void deliver(const Lane* tile, int bins, Strided<Out> to) {
    if (!streams_) return unpack<kCount>(tile, bins, to);
    Out* const staged = reinterpret_cast<Out*>(staged_.data());
    const int64_t bytes = to.channels * sizeof(Out);
    if (to.pixel_stride == 1) {
      unpack<kCount>(tile, bins, staged, bins, 1, to.channels);
      return stream(to.data, staged, bins * bytes);
    }
    unpack<kCount>(tile, bins, staged, 1, kCount, to.channels);
    for (int64_t b = 0; b < bins; ++b)
      stream(to.data + b * to.pixel_stride, staged + b * kCount, bytes);
  }

  const Pooling& op_;
  const bool streams_;
  // A grid whose bins are blocks of `factor` squared bins of a finer one.
  struct {
    int finer, factor;
  } sources_[kMaxLevels] = {};
  Buffer<T> tile_, staged_;
  RowRing<T, kCount> ring_;
  Buffer<Signed<T>> places_;
  RunPacker<T, kCount> packer_;
  Buffer<const S*> stored_rows_;
  Buffer<const T*> packed_rows_;
};

// Calls the method for each block of channels of each RoI.
template <class S, int kCount, auto kMethod = &Pooler<S, kCount>::pool_in_place>
void pool_one_by_one(const Pooling& op, const Plan<Real<S>>& plan, double cycles_a_tap) {
  const int64_t blocks = ceil_div(op.channels, kCount);
  const double cycles = cycles_a_tap * plan.taps / plan.reading + 4.0 * op.bins + 50;
  parallel_for(plan.reading * blocks, cycles, [&](int64_t begin, int64_t end) {
    Pooler<S, kCount> pooler(op);
    for (int64_t i = begin, roi = begin / blocks, block = begin % blocks; i < end; ++i) {
      (pooler.*kMethod)(plan.rois[roi], block * kCount);
      if (++block == blocks) block = 0, ++roi;
    }
  });
}

// For the RoIs that read nothing.
template <class S>
void fill_blanks(const Pooling& op, const Plan<Real<S>>& plan) {
  const int64_t size = op.channels * op.bins;
  parallel_for(plan.rois.size() - plan.reading, size, [&](int64_t begin, int64_t end) {
    for (int64_t i = plan.reading + begin; i < plan.reading + end; ++i) {
      const int64_t first = plan.rois[i].number * size;
      std::fill_n(static_cast<S*>(op.pooled) + first, size, S(plan.rois[i].blank));
      if (op.argmax) std::fill_n(op.argmax + first, size, -1);
    }
  });
}

template <class S>
void pool_planned(const Pooling& op, Plan<Real<S>> plan) {
  using T = Real<S>;
  constexpr int kCount = kWide<T>;
  fill_blanks<S>(op, plan);
  if (plan.reading == 0) return;

  if (op.sensitive()) return sum_sensitive<S>(op, plan);
  const bool one_upright_grid = op.grid_count == 1 && op.rule != Rule::kRotated;
  if (one_upright_grid && !op.maximum && op.channels <= kFewChannels && op.grids[0].columns >= 16)
    return resize_regions<S>(op, plan);
  if (op.channels < 3) return pool_one_by_one<S, 1>(op, plan, 1);
  const auto is_channels_last = [](const FeatureMap& map) { return map.channel_stride == 1; };
  if (op.channels % kCount == 0 && std::all_of(op.maps, op.maps + op.map_count, is_channels_last)) {
    // All channels of a row do not fit in the cache, so neighbours have to follow each other.
    std::sort(plan.rois.begin(), plan.rois.begin() + plan.reading,
              [](const auto& a, const auto& b) {
                return std::tuple(a.map, a.image, a.rows.begin / 16, a.columns.begin) <
                       std::tuple(b.map, b.image, b.rows.begin / 16, b.columns.begin);
              });
    // Pixels lie far apart, so the more of each that is read at once, the fewer waits for memory.
    constexpr int kMany = 4 * kCount;
    if (op.channels % kMany == 0 && !op.maximum) return pool_one_by_one<S, kMany>(op, plan, 6);
    return pool_one_by_one<S, kCount>(op, plan, 3);
  }

  // Shorter runs pack some rows twice, so they are cut only as far as the threads need.
  const int64_t blocks = ceil_div(op.channels, kCount);
  const double cycles = (plan.taps + 8.0 * plan.reading * op.bins) * blocks;
  const int tasks = 4 * (threads_for(cycles) - 1) + 1;
  const int64_t longest = ceil_div(plan.reading, ceil_div(tasks, blocks));
  const auto runs = split_into_runs(op, plan, longest);
  const double pixels = pixels_read(runs);
  if (one_upright_grid && !op.maximum && is_sparse(plan.taps, pixels))
    return sum_planes<S>(op, plan);
  if (op.channels <= kFewChannels) {
    if (plan.taps * op.channels < 12 * pixels) return pool_one_by_one<S, 1>(op, plan, 1);
  } else if (one_upright_grid && 2 * plan.taps < pixels) {
    return pool_one_by_one<S, kCount, &Pooler<S, kCount>::pool_sparse>(op, plan, 20);
  }

  run_workers(runs.size() * blocks, cycles + 8 * pixels * blocks, [&](Tasks& queue) {
    Pooler<S, kCount> pooler(op);
    for (int64_t task; queue.take(task);)
      pooler.pool_packed(runs[task / blocks], task % blocks * kCount);
  });
}

template <class S>
void pool(const Pooling& op) {
  constexpr int64_t kRoisAtATime = 1 << 13;  // whose plan stays in the cache
  check_images<Real<S>>(op);
  const int64_t elements = op.roi_count * op.channels * op.bins;
  touch_pages(op.pooled, elements * sizeof(S));
  if (op.argmax) touch_pages(op.argmax, elements * sizeof(int32_t));
  for (int64_t first = 0; first < op.roi_count; first += kRoisAtATime)
    pool_planned<S>(op, {op, first, min(kRoisAtATime, op.roi_count - first)});
}

}  // namespace

void run(const PoolForward& op, Context&) {
  with_storage(op.dtype, [&](auto stored) { pool<decltype(stored)>(op); });
}

}  // namespace rcnn
