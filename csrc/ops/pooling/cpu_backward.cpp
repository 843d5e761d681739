// A task owns one block of channels of a band of one image's rows, so it needs no atomics and its
// sums have a fixed order. RoIs come from the top down: the rows above the current one are
// finished, and leave a small ring of accumulators for the gradient, which starts as zeros.
// That serves weighted sums; maxima have cpu_route.cpp.
#include "ops/pooling/cpu_bins.h"
#include "ops/pooling/cpu_kernels.h"

namespace rcnn {
namespace {

// One thread's buffers.
template <class S, int kCount>
class Spreader {
  using T = Real<S>;
  using L = Lanes<T, kCount>;

 public:
  explicit Spreader(const Pooling& op) : op_(op), map_(op.maps[0]) {
    tile_.reserve(op.bins / op.parts() * kCount);
    starts_.reserve(map_.height);
  }

  void spread(const RoiRun<T>& run, Span band, int part, int64_t channel) {
    const auto plane =
        plane_of<S, kCount>(op_, run.begin()->map, run.begin()->image, part, channel);
    ring_.reset(min(run.tallest, band.size()), run.width);
    if (band.size() < run.rows.size()) {
      // What falls in other bands is added to a row that is thrown away.
      std::fill_n(ring_.spare(), int64_t(run.width) * kCount, T(0));
      std::fill(&starts_[run.rows.begin], &starts_[run.rows.end], ring_.spare());
    }
    Span open{band.begin, band.begin};
    const auto close_until = [&](int end) {
      for (int y = open.begin; y < min(end, open.end); ++y) {
        run.for_each_stretch(y, [&](int64_t left, int count) {
          unpack<kCount>(starts_[y] + left * kCount, count,
                         plane.from(y * map_.row_stride + left * plane.pixel_stride));
        });
      }
      open = {end, max(end, open.end)};
    };
    for (const RoiPlan<T>& roi : run) {
      const Span rows = roi.rows.within(band);
      if (rows.empty()) continue;
      for (close_until(rows.begin); open.end < rows.end; ++open.end) {
        T* const row = starts_[open.end] = ring_.take();
        run.for_each_stretch(open.end, [&](int64_t left, int64_t count) {
          std::fill_n(row + left * kCount, count * kCount, T(0));
        });
      }
      for (int g = 0; g < op_.grid_count; ++g) {
        if (&roi + 1 != run.end() && !op_.sensitive()) expect((&roi)[1], op_.grids[g], channel);
        distribute(roi, g, part, channel);
      }
    }
    close_until(band.end);
  }

 private:
  RCNN_INLINE void expect(const RoiPlan<T>& roi, const Grid& grid, int64_t channel) const {
    prefetch(pooled_of<const S, kCount>(op_, roi.number, grid, 0, channel), grid.bins());
  }

  RCNN_INLINE void distribute(const RoiPlan<T>& roi, int g, int part, int64_t channel) {
    const Grid& grid = op_.grids[g];
    const BinRange range = BinRange::of(op_, grid, part);
    const Rows<T> rows{starts_.data(), 0, kCount};
    T* const tile = tile_.data();
    pack<kCount>(pooled_of<const S, kCount>(op_, roi.number, grid, part, channel), range.size(),
                 tile);
    if (roi.axes) return SeparableBins<T, kCount>(roi.axes + 2 * g, range).spread(tile, rows);
    for_each_rotated_tap(op_, roi, [&](int64_t bin, int y, int x, T weight) {
      T* const pixel = rows[y] + int64_t(x) * kCount;
      L::load(pixel).plus(L::load(tile + bin * kCount), typename L::Part(weight)).store(pixel);
    });
  }

  const Pooling& op_;
  const FeatureMap& map_;
  Buffer<T> tile_;
  RowRing<T, kCount> ring_;
  Buffer<T*> starts_;
};

template <class S, int kCount>
void spread(const Pooling& op) {
  using T = Real<S>;
  check_images<T>(op);
  const Plan<T> plan(op, 0, op.roi_count);
  const FeatureMap& map = op.maps[0];
  fill_with_zeros(map.data,
                  op.images * op.channels * op.parts() * map.height * map.width * sizeof(S));
  if (plan.reading == 0) return;
  const auto runs = split_into_runs(op, plan, plan.reading);
  const double pixels = pixels_read(runs);

  // A RoI is visited by every band that it touches, so there are only as many as the threads need.
  const int64_t blocks = ceil_div(op.channels, kCount) * op.parts(), planes = runs.size() * blocks;
  const double cycles = (2 * plan.taps / op.parts() + (1 + kCount / 2) * pixels) * blocks;
  const int bands = ceil_div<int64_t>(2 * threads_for(cycles) - 1, planes);
  run_workers(planes * bands, cycles, [&](Tasks& tasks) {
    Spreader<S, kCount> spreader(op);
    for (int64_t task; tasks.take(task);) {
      const int64_t block = task % blocks;
      const RoiRun<T>& run = runs[task % planes / blocks];
      const auto edge = [&](int64_t b) {
        return int(run.rows.begin + b * run.rows.size() / bands);
      };
      const Span band{edge(task / planes), edge(task / planes + 1)};
      if (!band.empty())
        spreader.spread(run, band, block % op.parts(), block / op.parts() * kCount);
    }
  });
}

}  // namespace

void run(const PoolBackward& op, Context&) {
  if (op.maximum) return route_to_maxima(op);
  with_storage(op.dtype, [&](auto stored) {
    using S = decltype(stored);
    op.channels <= kFewChannels ? spread<S, 1>(op) : spread<S, kWide<Real<S>>>(op);
  });
}

}  // namespace rcnn
