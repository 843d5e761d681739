// Weighted sums that read few of the pixels that they span. Packing
// the channels into vectors would cost more than it saves, so the planes are read where they lie, a
// few side by side, which share each tap's offset and weight.
#include "ops/pooling/cpu_kernels.h"
#include "ops/pooling/cpu_runs.h"

namespace rcnn {
namespace {

constexpr int kPlanes = 8;

template <int kCount, class S, class T>
RCNN_INLINE void sum_bin(const S* plane, int64_t plane_stride, const FeatureMap& map,
                         const AxisTaps<T>* axes, int y, int x, S* out, int64_t out_stride) {
  const AxisTaps<T>&down = axes[kDown], &across = axes[kAcross];
  T sums[kCount] = {};
  if (down.bins.contains(y) && across.bins.contains(x)) {
    // In the order of SeparableBins::sum, so that the layout does not change the last bit.
    for (int64_t first = across.start(x), end = across.start(x + 1); first < end;
         first += kTapsPerPass) {
      for (int64_t j = down.start(y); j < down.start(y + 1); ++j) {
        const S* const row = plane + down.pixels[j] * map.row_stride;
        const auto read = [&](int64_t i, int c) __attribute__((always_inline)) {
          return T(row[across.pixels[i] * map.column_stride + c * plane_stride]);
        };
        T line[kCount];
        RCNN_UNROLL
        for (int c = 0; c < kCount; ++c) line[c] = read(first, c) * across.weights[first];
        for (int64_t i = first + 1; i < min(first + kTapsPerPass, end); ++i) {
          RCNN_UNROLL
          for (int c = 0; c < kCount; ++c)
            line[c] = multiply_add(read(i, c), across.weights[i], line[c]);
        }
        RCNN_UNROLL
        for (int c = 0; c < kCount; ++c) sums[c] = multiply_add(line[c], down.weights[j], sums[c]);
      }
    }
  }
  RCNN_UNROLL
  for (int c = 0; c < kCount; ++c) out[c * out_stride] = S(sums[c]);
}

template <class S, int kCount, class T>
__attribute__((noinline)) void sum_block(const Pooling& op, const RoiPlan<T>* first,
                                         const RoiPlan<T>* last, int64_t channel) {
  const Grid grid = op.grids[0];
  const int parts = op.parts();
  for (int part = 0; part < parts; ++part) {
    const BinRange range = BinRange::of(op, grid, part);
    S* const pooled = static_cast<S*>(op.pooled) + op.pooled_at(0, grid, channel, part);
    for (const RoiPlan<T>* roi = first; roi != last; ++roi) {
      const FeatureMap& map = op.maps[roi->map];
      const S* const plane = static_cast<const S*>(map.data) + roi->image * map.image_stride +
                             (channel * parts + part) * map.channel_stride;
      S* out = pooled + roi->number * op.roi_stride;
      for (int y = range.rows.begin; y < range.rows.end; ++y) {
        for (int x = range.columns.begin; x < range.columns.end; ++x, out += grid.bin_stride) {
          sum_bin<kCount>(plane, parts * map.channel_stride, map, roi->axes, y, x, out,
                          grid.channel_stride);
        }
      }
    }
  }
}

template <class S, int kCount = kPlanes, class... Args>
void sum_block_of(int64_t count, const Args&... args) {
  if constexpr (kCount > 1) {
    if (count < kCount) return sum_block_of<S, kCount - 1>(count, args...);
  }
  sum_block<S, kCount>(args...);
}

}  // namespace

template <class S>
void sum_planes(const Pooling& op, const Plan<Real<S>>& plan) {
  const int64_t blocks = ceil_div(op.channels, kPlanes), planes = ceil_div(op.channels, blocks);
  const double cycles = (3 * plan.taps + 3.0 * plan.reading * op.bins) * op.channels;
  const int threads = threads_for(cycles);
  const int64_t runs = blocks >= 4 * threads ? 1 : min<int64_t>(threads, plan.reading);
  run_workers(blocks * runs, cycles, [&](Tasks& tasks) {
    for (int64_t task; tasks.take(task);) {
      const auto edge = [&](int64_t run) { return plan.rois.data() + run * plan.reading / runs; };
      const int64_t channel = task / runs * planes;
      sum_block_of<S>(min(planes, op.channels - channel), op, edge(task % runs),
                      edge(task % runs + 1), channel);
    }
  });
}

RCNN_INSTANTIATE_FORWARD(sum_planes);

}  // namespace rcnn
