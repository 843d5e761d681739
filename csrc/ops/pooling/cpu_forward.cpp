// A task pools one block of channels for a run of RoIs, from the top of the map down. Channels-last
// maps are read where they lie. Others are packed into that form a row at a time, only where some
// RoI reads, in a ring of rows just tall enough for one RoI, which stays in the cache. Where
// reads are sparse, just the pixels that are read get packed.
#include <tuple>

#include "ops/pooling/cpu_bins.h"

namespace rcnn {
namespace {

// One thread's buffers.
template <class S, int kCount>
class Pooler {
  using T = Real<S>;
  using L = Lanes<T, kCount>;
  using Bins = SeparableBins<T, kCount>;

 public:
  explicit Pooler(const Pooling& op) : op_(op) {
    const int64_t size = op.bins / op.parts() * kCount;
    tile_.reserve(size);
    if (op.maximum) places_.reserve(size);
  }

  void pool_in_place(const RoiPlan<T>& roi, int part, int64_t channel) {
    const FeatureMap& map = op_.maps[roi.map];
    const S** starts = stored_rows_.reserve(roi.rows.size());
    const S* const plane = plane_of<const S, kCount>(op_, roi, part, channel).data;
    const auto point_at = [&](int y) { starts[y - roi.rows.begin] = plane + y * map.row_stride; };
    if (roi.axes && op_.grid_count == 1) {
      for_each_pixel(roi.axes[kDown], BinRange::of(op_, op_.grids[0], part).rows, point_at);
    } else {
      for (int y = roi.rows.begin; y < roi.rows.end; ++y) point_at(y);
    }
    if (kCount > 1) expect(roi, part, channel);
    pool(roi, Rows<const S>{starts, roi.rows.begin, map.column_stride}, part, channel);
  }

  void pool_packed(const RoiRun<T>& run, int part, int64_t channel) {
    const int64_t row_stride = op_.maps[run.begin()->map].row_stride;
    const auto plane = plane_of<const S, kCount>(op_, *run.begin(), part, channel);
    const T** starts = packed_rows_.reserve(run.rows.size());
    ring_.reset(run.tallest, run.width);
    int y = run.rows.begin;
    for (const RoiPlan<T>& roi : run) {
      for (y = max(y, roi.rows.begin); y < roi.rows.end; ++y) {
        T* const row = ring_.take();
        starts[y - run.rows.begin] = row;
        run.for_each_stretch(y, [&](int64_t left, int count) {
          pack<kCount>(plane.from(y * row_stride + left * plane.pixel_stride), count,
                       row + left * kCount, row_stride);
        });
      }
      if (&roi + 1 != run.end()) expect((&roi)[1], part, channel);
      pool(roi, Rows<const T>{starts, run.rows.begin, kCount}, part, channel);
    }
  }

  // For one separable grid.
  void pool_sparse(const RoiPlan<T>& roi, int part, int64_t channel) {
    const int64_t row_stride = op_.maps[roi.map].row_stride;
    const auto plane = plane_of<const S, kCount>(op_, roi, part, channel);
    const BinRange range = BinRange::of(op_, op_.grids[0], part);
    const T** starts = packed_rows_.reserve(roi.rows.size());
    const int64_t most = int64_t(range.rows.size()) * roi.axes[kDown].count;
    ring_.reset(min<int64_t>(most, roi.rows.size()), roi.columns.end);
    std::fill_n(starts, roi.rows.size(), nullptr);
    for_each_pixel(roi.axes[kDown], range.rows, [&](int y) {
      if (starts[y - roi.rows.begin]) return;
      T* const row = ring_.take();
      starts[y - roi.rows.begin] = row;
      for_each_pixel(roi.axes[kAcross], range.columns, [&](int64_t x) {
        const S* const pixel = plane.data + y * row_stride + x * plane.pixel_stride;
        RCNN_UNROLL
        for (int c = 0; c < kCount; ++c) {
          row[x * kCount + c] = T(pixel[min(c, plane.channels - 1) * plane.channel_stride]);
        }
      });
    });
    pool(roi, Rows<const T>{starts, roi.rows.begin, kCount}, part, channel);
  }

  // For a RoI that reads nothing.
  void fill(const RoiPlan<T>& roi) {
    clear(0, op_.bins / op_.parts(), roi.blank);
    for (int64_t channel = 0; channel < op_.channels; channel += kCount) {
      for (int part = 0; part < op_.parts(); ++part) write(roi, part, channel);
    }
  }

 private:
  template <class Visit>
  static RCNN_INLINE void for_each_pixel(const AxisTaps<T>& taps, Span bins, Visit visit) {
    const Span live = bins.within(taps.bins);
    int last = -1;
    for (int64_t i = taps.start(live.begin); i < taps.start(live.end); ++i) {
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
  RCNN_INLINE void pool(const RoiPlan<T>& roi, const Rows<const Stored>& rows, int part,
                        int64_t channel) {
    if (op_.rule == Rule::kRotated) {
      sum_rotated(roi, rows);
    } else if (op_.maximum) {
      take_maxima(roi, rows);
    } else {
      for (int g = 0; g < op_.grid_count; ++g)
        bins_of(roi, g, part).sum(rows, tile_of(op_.grids[g]));
    }
    write(roi, part, channel);
  }

  // Also zeroes the bins that are empty.
  RCNN_INLINE Bins bins_of(const RoiPlan<T>& roi, int g, int part) {
    const Bins bins(roi.axes + 2 * g, BinRange::of(op_, op_.grids[g], part));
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
    const Grid& first = op_.grids[0];
    bool located = op_.argmax;
    for (int g = 0; g < op_.grid_count; ++g) {
      const Grid& grid = op_.grids[g];
      T* const tile = tile_of(grid);
      if (g > 0 && !located && first.rows % grid.rows == 0 && first.columns % grid.columns == 0) {
        Bins::coarsen(tile_of(first), first, tile, grid);
        continue;
      }
      const Bins bins = bins_of(roi, g, 0);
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

  RCNN_INLINE void expect(const RoiPlan<T>& roi, int part, int64_t channel) const {
    for (int g = 0; g < op_.grid_count && !op_.sensitive(); ++g) {
      const Grid& grid = op_.grids[g];
      prefetch(pooled_of<S, kCount>(op_, roi, grid, part, channel), grid.bins());
      if (op_.argmax) prefetch(argmax_of<int32_t, kCount>(op_, roi, grid, channel), grid.bins());
    }
  }

  RCNN_INLINE void write(const RoiPlan<T>& roi, int part, int64_t channel) {
    for (int g = 0; g < op_.grid_count; ++g) {
      const Grid& grid = op_.grids[g];
      const int bins = op_.sensitive() ? 1 : grid.bins();
      unpack<kCount>(tile_of(grid), bins, pooled_of<S, kCount>(op_, roi, grid, part, channel));
      if (op_.argmax)
        unpack<kCount>(places_of(grid), bins, argmax_of<int32_t, kCount>(op_, roi, grid, channel));
    }
  }

  const Pooling& op_;
  Buffer<T> tile_;
  RowRing<T, kCount> ring_;
  Buffer<Signed<T>> places_;
  Buffer<const S*> stored_rows_;
  Buffer<const T*> packed_rows_;
};

// Calls the method for each block of channels of each RoI.
template <class S, int kCount, auto kMethod = &Pooler<S, kCount>::pool_in_place>
void pool_one_by_one(const Pooling& op, const Plan<Real<S>>& plan, double cycles_a_tap) {
  const int parts = op.parts();
  const int64_t blocks = ceil_div(op.channels, kCount);
  const double cycles = cycles_a_tap * plan.taps / plan.reading + 4.0 * op.bins + 50 * parts;
  parallel_for(plan.reading * blocks, cycles, [&](int64_t begin, int64_t end) {
    Pooler<S, kCount> pooler(op);
    for (int64_t i = begin, roi = begin / blocks, block = begin % blocks; i < end; ++i) {
      for (int part = 0; part < parts; ++part)
        (pooler.*kMethod)(plan.rois[roi], part, block * kCount);
      if (++block == blocks) block = 0, ++roi;
    }
  });
}

template <class S>
void pool(const Pooling& op) {
  using T = Real<S>;
  constexpr int kCount = kWide<T>;
  Plan<T> plan(op);
  const int64_t elements = op.roi_count * op.channels * op.bins;
  touch_pages(op.pooled, elements * sizeof(S));
  if (op.argmax) touch_pages(op.argmax, elements * sizeof(int32_t));

  parallel_for(op.roi_count - plan.reading, op.channels * op.bins, [&](int64_t begin, int64_t end) {
    Pooler<S, kCount> pooler(op);
    for (int64_t i = begin; i < end; ++i) pooler.fill(plan.rois[plan.reading + i]);
  });
  if (plan.reading == 0) return;

  if (op.channels < 3) return pool_one_by_one<S, 1>(op, plan, 1);
  const auto is_channels_last = [](const FeatureMap& map) { return map.channel_stride == 1; };
  if (op.channels % kCount == 0 && !op.sensitive() &&
      std::all_of(op.maps, op.maps + op.map_count, is_channels_last)) {
    // All channels of a row do not fit in the cache, so neighbours have to follow each other.
    std::sort(plan.rois.begin(), plan.rois.begin() + plan.reading,
              [](const auto& a, const auto& b) {
                return std::tuple(a.map, a.image, a.rows.begin / 16, a.columns.begin) <
                       std::tuple(b.map, b.image, b.rows.begin / 16, b.columns.begin);
              });
    return pool_one_by_one<S, kCount>(op, plan, 3);
  }

  // Shorter runs pack some rows twice, so they are cut only as far as the threads need. The parts
  // of a block share cache lines of the result, so they stay in one task.
  const int64_t blocks = ceil_div(op.channels, kCount);
  const double cycles = (plan.taps + 8.0 * plan.reading * op.bins) * blocks;
  const int tasks = (op.sensitive() ? 1 : 4) * (threads_for(cycles) - 1) + 1;
  const int64_t longest = ceil_div(plan.reading, ceil_div(tasks, blocks));
  const auto runs = split_into_runs(op, plan, longest);
  double pixels = 0;
  for (const RoiRun<T>& run : runs) pixels += run.pixels_read() * op.parts();
  if (op.channels <= kFewChannels) {
    if (plan.taps * op.channels < 12 * pixels) return pool_one_by_one<S, 1>(op, plan, 1);
  } else if (2 * plan.taps < pixels && op.grid_count == 1 && op.rule != Rule::kRotated) {
    return pool_one_by_one<S, kCount, &Pooler<S, kCount>::pool_sparse>(op, plan, 20);
  }

  run_workers(runs.size() * blocks, cycles + 8 * pixels * blocks, [&](Tasks& queue) {
    Pooler<S, kCount> pooler(op);
    for (int64_t task; queue.take(task);) {
      for (int part = 0; part < op.parts(); ++part) {
        pooler.pool_packed(runs[task / blocks], part, task % blocks * kCount);
      }
    }
  });
}

}  // namespace

void run(const PoolForward& op, Context&) {
  with_storage(op.dtype, [&](auto stored) { pool<decltype(stored)>(op); });
}

}  // namespace rcnn
