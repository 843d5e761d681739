// A task pools one block of channels for a run of RoIs, from the top of the map down. Channels-last
// maps are read where they lie. Others are packed into that form a row at a time, only where some
// RoI reads, in a ring of rows just tall enough for one RoI, which stays in the cache.
#include "ops/pooling/cpu_bins.h"

namespace rcnn {
namespace {

// A run, and for each of its rows a bit for each of up to 64 stretches that it reads.
template <class T>
struct ReadRun : RoiRun<T> {
  int stretch;
  std::vector<uint64_t> read;

  void find_reads(const Pooling& op) {
    stretch = ceil_div(op.maps[this->first->map].width, 64 * kWide<T>) * kWide<T>;
    read.assign(this->rows.size(), 0);
    for (const RoiPlan<T>& roi : *this) {
      const uint64_t bits = (uint64_t(2) << (roi.columns.end - 1) / stretch) -
                            (uint64_t(1) << roi.columns.begin / stretch);
      const AxisTaps<T>* down = roi.axes && op.grid_count == 1 ? &roi.axes[kDown] : nullptr;
      const int64_t count = down ? down->start(down->bins.end) : roi.rows.size();
      for (int64_t i = 0; i < count; ++i) {
        read[(down ? down->pixels[i] : roi.rows.begin + i) - this->rows.begin] |= bits;
      }
    }
  }
  double pixels_read() const {
    double total = 0;
    for (const uint64_t bits : read) total += __builtin_popcountll(bits) * stretch;
    return total;
  }
};

template <class T>
std::vector<ReadRun<T>> split_into_runs(const Plan<T>& plan, int64_t longest) {
  std::vector<ReadRun<T>> runs;
  for (int64_t i = 0; i < plan.reading; ++i) {
    const RoiPlan<T>& roi = plan.rois[i];
    const RoiPlan<T>* first = runs.empty() ? nullptr : runs.back().first;
    if (!first || first->map != roi.map || first->image != roi.image || &roi - first == longest) {
      runs.emplace_back();
    }
    runs.back().add(roi);
  }
  return runs;
}

// One thread's buffers.
template <class S, int kCount>
class Pooler {
  using T = Real<S>;
  using L = Lanes<T, kCount>;

 public:
  explicit Pooler(const Pooling& op) : op_(op) {
    const int64_t size = op.bins / op.parts() * kCount;
    tile_.reserve(size);
    if (op.maximum) places_.reserve(size);
  }

  void pool_in_place(const RoiPlan<T>& roi, int part, int64_t channel) {
    const FeatureMap& map = op_.maps[roi.map];
    const S** starts = stored_rows_.reserve(roi.rows.size());
    const S* row = source(roi, part, channel).data + roi.rows.begin * map.row_stride;
    for (int i = 0; i < roi.rows.size(); ++i) starts[i] = row + i * map.row_stride;
    pool(roi, Rows<const S>{starts, roi.rows.begin, map.column_stride}, part, channel);
  }

  void pool_packed(const ReadRun<T>& run, int part, int64_t channel) {
    const FeatureMap& map = op_.maps[run.first->map];
    const Strided<const S> plane = source(*run.first, part, channel);
    // An odd number of lines a row, so that a column does not crowd into one set of the cache.
    const int64_t row_size = int64_t(map.width | 1) * kCount;
    T* const ring = ring_.reserve(run.tallest * row_size);
    const T** starts = packed_rows_.reserve(run.rows.size());
    int y = run.rows.begin;
    for (const RoiPlan<T>& roi : run) {
      for (y = max(y, roi.rows.begin); y < roi.rows.end; ++y) {
        T* const row = ring + y % run.tallest * row_size;
        starts[y - run.rows.begin] = row;
        for (uint64_t bits = run.read[y - run.rows.begin]; bits;) {
          const uint64_t after = bits + (bits & -bits);  // carries through the lowest run of bits
          const int left = __builtin_ctzll(bits) * run.stretch;
          const int right =
              after ? min(__builtin_ctzll(after) * run.stretch, map.width) : map.width;
          Strided<const S> pixels = plane;
          pixels.data += y * map.row_stride + left * map.column_stride;
          pack<kCount>(pixels, right - left, row + int64_t(left) * kCount);
          bits &= after;
        }
      }
      pool(roi, Rows<const T>{starts, run.rows.begin, kCount}, part, channel);
    }
  }

  // For a RoI that reads nothing.
  void fill(const RoiPlan<T>& roi) {
    for (int64_t channel = 0; channel < op_.channels; channel += kCount) {
      for (int part = 0; part < op_.parts(); ++part) {
        for (int g = 0; g < op_.grid_count; ++g) {
          const int bins = op_.grids[g].bins() / op_.parts();
          if (channel == 0 && part == 0) clear(bins, roi.blank);
          write(roi, op_.grids[g], part, channel, bins);
        }
      }
    }
  }

 private:
  int channels_from(int64_t channel) const { return min<int64_t>(kCount, op_.channels - channel); }

  Strided<const S> source(const RoiPlan<T>& roi, int part, int64_t channel) const {
    const FeatureMap& map = op_.maps[roi.map];
    return {static_cast<const S*>(map.data) + roi.image * map.image_stride +
                (channel * op_.parts() + part) * map.channel_stride,
            map.channel_stride * op_.parts(), map.column_stride, channels_from(channel)};
  }

  void clear(int bins, T value) {
    std::fill_n(tile_.data(), int64_t(bins) * kCount, value);
    if (op_.argmax) std::fill_n(places_.data(), int64_t(bins) * kCount, -1);
  }

  template <class Stored>
  void pool(const RoiPlan<T>& roi, Rows<const Stored> rows, int part, int64_t channel) {
    T* const tile = tile_.data();
    if (op_.rule == Rule::kRotated) {
      clear(op_.bins, 0);
      for_each_rotated_tap(op_, roi, [&](int64_t bin, int y, int x, T weight) {
        const L value = L::load(rows[y] + x * rows.pixel_stride);
        L::load(tile + bin * kCount)
            .plus(value, typename L::Part(weight))
            .store(tile + bin * kCount);
      });
      return write(roi, op_.grids[0], part, channel, op_.bins);
    }
    for (int g = 0; g < op_.grid_count; ++g) {
      const SeparableBins<T, kCount> bins(roi.axes + 2 * g, BinRange::of(op_, op_.grids[g], part));
      if (!bins.all_live()) clear(bins.range.size(), 0);
      if (op_.maximum) {
        take_maximum(bins, rows, op_.maps[roi.map].width);
      } else {
        bins.sum(rows, tile);
      }
      write(roi, op_.grids[g], part, channel, bins.range.size());
    }
  }

  // Finding where a maximum lies costs more than finding it, so that is done only if it is wanted.
  template <class Stored>
  void take_maximum(const SeparableBins<T, kCount>& bins, Rows<const Stored> rows, int width) {
    T* const tile = tile_.data();
    const T lowest = lowest_value<T>(op_.propagates_nan());
    if (!op_.propagates_nan()) {
      if (op_.argmax) return bins.template locate_maximum<false>(rows, width, tile, places_.data());
      bins.template maximum<false>(rows, lowest, tile);
    } else if (op_.argmax || bins.template maximum<true>(rows, lowest, tile)) {
      bins.template locate_maximum<true>(rows, width, tile, places_.data());
    }
  }

  void write(const RoiPlan<T>& roi, const Grid& grid, int part, int64_t channel, int bins) {
    S* const pooled = static_cast<S*>(op_.pooled) + op_.pooled_at(roi.number, grid, channel, part);
    const int channels = channels_from(channel);
    unpack<kCount>(tile_.data(), bins,
                   Strided<S>{pooled, grid.channel_stride, grid.bin_stride, channels});
    if (!op_.argmax) return;
    int32_t* const argmax = op_.argmax + op_.argmax_at(roi.number, grid, channel, 0);
    unpack<kCount>(places_.data(), bins, Strided<int32_t>{argmax, grid.bins(), 1, channels});
  }

  const Pooling& op_;
  Buffer<T> tile_, ring_;
  Buffer<Signed<T>> places_;
  Buffer<const S*> stored_rows_;
  Buffer<const T*> packed_rows_;
};

template <class S, int kCount>
void pool_in_place(const Pooling& op, const Plan<Real<S>>& plan) {
  const int64_t blocks = ceil_div(op.channels, kCount) * op.parts();
  const double cycles = (plan.taps / plan.reading + 4.0 * op.bins) / op.parts();
  parallel_for(plan.reading * blocks, cycles, [&](int64_t begin, int64_t end) {
    Pooler<S, kCount> pooler(op);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t block = i % blocks;
      pooler.pool_in_place(plan.rois[i / blocks], block % op.parts(), block / op.parts() * kCount);
    }
  });
}

template <class S>
void pool(const Pooling& op) {
  using T = Real<S>;
  constexpr int kCount = kWide<T>;
  const Plan<T> plan(op);
  const int64_t elements = op.roi_count * op.channels * op.bins;
  touch_pages(op.pooled, elements * sizeof(S));
  if (op.argmax) touch_pages(op.argmax, elements * sizeof(int32_t));

  parallel_for(op.roi_count - plan.reading, op.channels * op.bins, [&](int64_t begin, int64_t end) {
    Pooler<S, kCount> pooler(op);
    for (int64_t i = begin; i < end; ++i) pooler.fill(plan.rois[plan.reading + i]);
  });
  if (plan.reading == 0) return;

  if (op.channels < 3) return pool_in_place<S, 1>(op, plan);
  const auto is_channels_last = [](const FeatureMap& map) { return map.channel_stride == 1; };
  if (op.channels % kCount == 0 && !op.sensitive() &&
      std::all_of(op.maps, op.maps + op.map_count, is_channels_last)) {
    return pool_in_place<S, kCount>(op, plan);
  }

  // Shorter runs pack some rows twice, so they are cut only as far as the threads need.
  const int64_t blocks = ceil_div(op.channels, kCount) * op.parts();
  const double cycles = (plan.taps + 8.0 * plan.reading * op.bins) * blocks / op.parts();
  const int threads = threads_for(cycles);
  auto runs =
      split_into_runs(plan, ceil_div(plan.reading, ceil_div(4 * (threads - 1) + 1, blocks)));
  double pixels = 0;
  for (ReadRun<T>& run : runs) run.find_reads(op), pixels += run.pixels_read();
  // A few sparse reads are cheaper made one by one.
  if (plan.taps * op.channels < 6 * pixels * blocks) return pool_in_place<S, 1>(op, plan);

  run_workers(runs.size() * blocks, cycles + 8 * pixels * blocks, [&](Tasks& tasks) {
    Pooler<S, kCount> pooler(op);
    for (int64_t task; tasks.take(task);) {
      const int64_t block = task % blocks;
      pooler.pool_packed(runs[task / blocks], block % op.parts(), block / op.parts() * kCount);
    }
  });
}

}  // namespace

void run(const PoolForward& op, Context&) {
  with_storage(op.dtype, [&](auto stored) { pool<decltype(stored)>(op); });
}

}  // namespace rcnn
