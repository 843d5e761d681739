// A task owns one block of channels of a band of one image's rows, so it needs no atomics and its
// sums have a fixed order. RoIs come from the top down: the rows above the current one are
// finished, and leave a small ring of accumulators for the gradient, which is written exactly once.
#include "ops/pooling/cpu_bins.h"

namespace rcnn {
namespace {

// One thread's buffers.
template <class S, int kCount>
class Spreader {
  using T = Real<S>;
  using L = Lanes<T, kCount>;

 public:
  explicit Spreader(const Pooling& op)
      : op_(op), map_(op.maps[0]), row_size_(int64_t(map_.width) * kCount) {
    tile_.reserve(op.bins / op.parts() * kCount);
    starts_.reserve(map_.height);
  }

  void spread(const RoiRun<T>& run, int64_t image, Span band, int part, int64_t channel) {
    const int channels = min<int64_t>(kCount, op_.channels - channel);
    S* const plane = static_cast<S*>(map_.data) + image * map_.image_stride +
                     (channel * op_.parts() + part) * map_.channel_stride;
    // Argmax addresses the band directly, so there the ring never wraps.
    const int ring_rows = op_.maximum ? band.size() : min(run.tallest, band.size());
    T* const ring = ring_.reserve((ring_rows + 1) * row_size_);
    T* const discarded = ring + ring_rows * row_size_;  // takes what falls in other bands
    std::fill_n(discarded, row_size_, T(0));
    std::fill(&starts_[run.rows.begin], &starts_[run.rows.end], discarded);

    int opened = band.begin, written = band.begin;
    const auto write_until = [&](int end) {
      for (; written < end; ++written) {
        const Strided<S> row{plane + written * map_.row_stride, map_.channel_stride * op_.parts(),
                             map_.column_stride, channels};
        written < opened ? unpack<kCount>(starts_[written], map_.width, row) : write_zeros(row);
      }
    };
    for (const RoiPlan<T>& roi : run) {
      const Span rows = roi.rows.within(band);
      if (rows.empty()) continue;
      write_until(rows.begin);
      for (opened = max(opened, written); opened < rows.end; ++opened) {
        starts_[opened] = ring + (opened - band.begin) % ring_rows * row_size_;
        std::fill_n(starts_[opened], row_size_, T(0));
      }
      for (int g = 0; g < op_.grid_count; ++g) {
        const Grid& grid = op_.grids[g];
        const Strided<const S> grad{
            static_cast<const S*>(op_.pooled) + op_.pooled_at(roi.number, grid, channel, part),
            grid.channel_stride, grid.bin_stride, channels};
        if (op_.maximum) {
          const int32_t* argmax = op_.argmax + op_.argmax_at(roi.number, grid, channel, 0);
          route(grad, argmax, grid.bins(), rows, ring + (rows.begin - band.begin) * row_size_);
        } else {
          distribute(roi, g, part, grad);
        }
      }
    }
    write_until(band.end);
  }

 private:
  void write_zeros(Strided<S> row) const {
    if (row.pixel_stride == 1) {
      for (int c = 0; c < row.channels; ++c)
        std::fill_n(row.data + c * row.channel_stride, map_.width, S(0));
      return;
    }
    for (int x = 0; x < map_.width; ++x) {
      S* const pixel = row.data + x * row.pixel_stride;
      if (row.channel_stride == 1 && row.channels == kCount) {
        std::fill_n(pixel, kCount, S(0));
      } else {
        for (int c = 0; c < row.channels; ++c) pixel[c * row.channel_stride] = S(0);
      }
    }
  }

  // Sends each bin's gradient to its maximum, if that lies in `rows`, which start at `sums`.
  void route(Strided<const S> grad, const int32_t* argmax, int bins, Span rows, T* sums) const {
    const uint32_t first = rows.begin * map_.width, count = rows.size() * map_.width;
    for (int64_t bin = 0; bin < bins; ++bin) {
      for (int64_t c = 0; c < grad.channels; ++c) {
        const uint64_t pixel = uint32_t(argmax[c * bins + bin]) - first;
        if (pixel >= count) continue;
        sums[pixel * kCount + c] += T(grad.data[c * grad.channel_stride + bin * grad.pixel_stride]);
      }
    }
  }

  void distribute(const RoiPlan<T>& roi, int g, int part, Strided<const S> grad) {
    const BinRange range = BinRange::of(op_, op_.grids[g], part);
    const Rows<T> rows{starts_.data(), 0, kCount};
    T* const tile = tile_.data();
    pack<kCount>(grad, range.size(), tile);
    if (roi.axes) return SeparableBins<T, kCount>(roi.axes + 2 * g, range).spread(tile, rows);
    for_each_rotated_tap(op_, roi, [&](int64_t bin, int y, int x, T weight) {
      T* const pixel = rows[y] + int64_t(x) * kCount;
      L::load(pixel).plus(L::load(tile + bin * kCount), typename L::Part(weight)).store(pixel);
    });
  }

  const Pooling& op_;
  const FeatureMap& map_;
  const int64_t row_size_;
  Buffer<T> tile_, ring_;
  Buffer<T*> starts_;
};

template <class S, int kCount>
void spread(const Pooling& op) {
  using T = Real<S>;
  const Plan<T> plan(op);
  std::vector<RoiRun<T>> runs(op.images);
  for (int64_t i = 0; i < plan.reading; ++i) runs[plan.rois[i].image].add(plan.rois[i]);

  const FeatureMap& map = op.maps[0];
  const int64_t pixels = op.images * map.height * map.width;
  touch_pages(map.data, pixels * op.channels * op.parts() * sizeof(S));

  // A RoI is visited by every band that it touches, so there are only as many as the threads need.
  const int64_t blocks = ceil_div(op.channels, kCount) * op.parts();
  const double cycles = (2 * plan.taps / op.parts() + 8.0 * pixels) * blocks;
  const int wanted = ceil_div<int64_t>(2 * threads_for(cycles) - 1, op.images * blocks);
  const int band = ceil_div(map.height, wanted), bands = ceil_div(map.height, band);
  run_workers(op.images * blocks * bands, cycles, [&](Tasks& tasks) {
    Spreader<S, kCount> spreader(op);
    for (int64_t task; tasks.take(task);) {
      const int64_t block = task % blocks, image = task / blocks % op.images;
      const int top = task / blocks / op.images * band;
      spreader.spread(runs[image], image, {top, min(top + band, map.height)}, block % op.parts(),
                      block / op.parts() * kCount);
    }
  });
}

}  // namespace

void run(const PoolBackward& op, Context&) {
  with_storage(op.dtype, [&](auto stored) {
    using S = decltype(stored);
    op.channels < 3 ? spread<S, 1>(op) : spread<S, kWide<Real<S>>>(op);
  });
}

}  // namespace rcnn
