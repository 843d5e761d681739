// A block pools one tile of one RoI's bins, for all maps and grids in a single launch. The bins'
// weights are worked out once into shared memory, and a thread applies them to four channels at a
// time: one vector load a tap on channels-last maps.
#include "ops/pooling/cuda_tile.h"

namespace rcnn {
namespace {

constexpr int kPack = 4;  // channels a thread
constexpr int kTaps =
    32;  // of a bin along one axis that shared memory holds; more take more rounds

// One image of one map, from the block's first channel on.
template <class S>
struct Planes {
  using T = Real<S>;
  struct alignas(kPack * sizeof(S) > 16 ? 16 : kPack * sizeof(S)) Pack {
    S at[kPack];
  };

  const S* data;
  int64_t channel_stride, row_stride, column_stride, bin_stride;
  int channels;
  bool packed;

  RCNN_DEVICE Planes(const Pooling& op, const FeatureMap& map, int64_t image, int64_t channel,
                     int channels)
      : channel_stride(map.channel_stride * op.parts()),
        row_stride(map.row_stride),
        column_stride(map.column_stride),
        bin_stride(op.sensitive() ? map.channel_stride : 0),
        channels(channels) {
    data = static_cast<const S*>(map.data) + image * map.image_stride + channel * channel_stride;
    packed = channel_stride == 1 && (channels | row_stride | column_stride) % kPack == 0 &&
             reinterpret_cast<uintptr_t>(data) % sizeof(Pack) == 0;
  }

  // Calls use(i, value) for the channels of a pack. Those beyond the last repeat it.
  template <class Use>
  RCNN_DEVICE void read(int pack, int bin, int y, int x, Use use) const {
    const S* pixel = data + bin * bin_stride + y * row_stride + x * column_stride;
    Pack values;
    if (packed) {
      values = reinterpret_cast<const Pack*>(pixel)[pack];
    } else {
      RCNN_UNROLL
      for (int i = 0; i < kPack; ++i)
        values.at[i] = pixel[min(pack * kPack + i, channels - 1) * channel_stride];
    }
    RCNN_UNROLL
    for (int i = 0; i < kPack; ++i) use(i, T(values.at[i]));
  }

  template <class Visit>
  RCNN_DEVICE void for_each_pack(const Tile& tile, Visit visit) const {
    for_each_item(tile.cells(), ceil_div(channels, kPack), channel_stride == 1, visit);
  }
};

template <class S, class T = Real<S>>
RCNN_DEVICE void sum_separable(const Region<T>& region, const Grid& grid, const Tile& tile,
                               const Planes<S>& planes, Staged<T, T>& values) {
  __shared__ int pixels[2][kSide][kTaps + 1], counts[2][kSide];
  __shared__ T weights[2][kSide][kTaps + 1];
  const BinKeeper keeper(tile, grid);
  // Each round covers a rectangle of every bin's taps. Nearly always there is only one.
  for (int down = 0, across = 0;;) {
    int left = 0;
    if (keeper.active) {
      const int first = keeper.axis == kDown ? down : across;
      region.with_bin(keeper.axis, keeper.bins, keeper.bin, [&](const auto& bin) {
        left = bin.taps() - first;
        const int count = counts[keeper.axis][keeper.slot] = clamp(left, 0, kTaps);
        if (count)
          bin.write_taps(first, count, pixels[keeper.axis][keeper.slot],
                         weights[keeper.axis][keeper.slot]);
      });
    }
    const bool more_across = __syncthreads_or(keeper.axis == kAcross && left > kTaps);
    planes.for_each_pack(tile, [&](int cell, int pack) {
      const int row = cell / tile.columns.size(), column = cell % tile.columns.size();
      const int bin = tile.bin(cell, grid);
      T sums[kPack];
      RCNN_UNROLL
      for (int c = 0; c < kPack; ++c)
        sums[c] = down || across ? values[cell][pack * kPack + c] : T(0);
      for (int j = 0; j < counts[kDown][row]; ++j) {
        for (int i = 0; i < counts[kAcross][column]; ++i) {
          const T weight = weights[kDown][row][j] * weights[kAcross][column][i];
          planes.read(pack, bin, pixels[kDown][row][j], pixels[kAcross][column][i],
                      [&](int c, T value) { sums[c] = std::fma(value, weight, sums[c]); });
        }
      }
      RCNN_UNROLL
      for (int c = 0; c < kPack; ++c) values[cell][pack * kPack + c] = sums[c];
    });
    const bool more_down = __syncthreads_or(keeper.axis == kDown && left > kTaps);
    if (!more_across && !more_down) return;
    across = more_across ? across + kTaps : 0, down += more_across ? 0 : kTaps;
  }
}

template <class S, class T = Real<S>>
RCNN_DEVICE void sum_rotated(const Region<T>& region, const Tile& tile, const Planes<S>& planes,
                             Staged<T, T>& values) {
  const RotatedBins<T> bins = region.rotated_bins();
  const Span ys = bins.rows_read(), xs = bins.columns_read();
  planes.for_each_pack(tile, [&](int cell, int pack) {
    T sums[kPack] = {};
    bins.for_each_tap(tile.row(cell), tile.column(cell), ys, xs, [&](int y, int x, T weight) {
      planes.read(pack, 0, y, x,
                  [&](int c, T value) { sums[c] = std::fma(value, weight, sums[c]); });
    });
    RCNN_UNROLL
    for (int c = 0; c < kPack; ++c) values[cell][pack * kPack + c] = sums[c];
  });
  __syncthreads();
}

template <class S, class T = Real<S>>
RCNN_DEVICE void take_maxima(const Pooling& op, const Region<T>& region, const Grid& grid,
                             const Tile& tile, const Planes<S>& planes, Staged<T, T>& values,
                             Staged<int, T>& places) {
  __shared__ Span windows[2][kSide];
  const BinKeeper keeper(tile, grid);
  if (keeper.active)
    windows[keeper.axis][keeper.slot] =
        region.window_bin(keeper.axis, region.window(keeper.axis), keeper.bins, keeper.bin);
  __syncthreads();
  const bool propagate = op.propagates_nan();
  const int width = op.maps[region.map].width;
  planes.for_each_pack(tile, [&](int cell, int pack) {
    const Span ys = windows[kDown][cell / tile.columns.size()];
    const Span xs = windows[kAcross][cell % tile.columns.size()];
    const bool empty = ys.empty() || xs.empty();
    T best[kPack];
    int place[kPack];
    RCNN_UNROLL
    for (int c = 0; c < kPack; ++c) {
      best[c] = empty ? T(0) : lowest_value<T>(propagate);
      place[c] = empty || !propagate ? -1 : ys.begin * width + xs.begin;
    }
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) {
        planes.read(pack, 0, y, x, [&](int c, T value) {
          if (value > best[c] || (propagate && value != value))
            best[c] = value, place[c] = y * width + x;
        });
      }
    }
    RCNN_UNROLL
    for (int c = 0; c < kPack; ++c) {
      values[cell][pack * kPack + c] = best[c], places[cell][pack * kPack + c] = place[c];
    }
  });
  __syncthreads();
}

template <class S, Reduction kReduction>
__global__ void __launch_bounds__(kThreads, sizeof(S) == 8 ? 1 : 2)
    pool_tiles(const __grid_constant__ Pooling op, int tiles) {
  using T = Real<S>;
  __shared__ Staged<T, T> values;
  BlockDigits digits;
  const int64_t channel = int64_t(digits.next(ceil_div(op.channels, kChannels<T>))) * kChannels<T>;
  const int channels = min<int64_t>(kChannels<T>, op.channels - channel);
  int number = digits.next(tiles), g = 0;
  for (int here; number >= (here = Tile::count_in(op.grids[g].rows, op.grids[g].columns)); ++g)
    number -= here;
  const Grid& grid = op.grids[g];
  const Tile tile = Tile::within({0, grid.rows}, {0, grid.columns}, number);
  const int64_t roi = digits.rest;

  const Region<T> region(op, roi);
  const bool pooled = region.standing == Standing::kPooled;
  const Planes<S> planes(op, op.maps[region.map], region.image, channel, channels);
  if constexpr (kReduction == Reduction::kMaximum) {
    __shared__ Staged<int, T> places;
    if (pooled) take_maxima(op, region, grid, tile, planes, values, places);
    for_each_item(op.argmax ? tile.cells() : 0, channels, false, [&](int cell, int c) {
      op.argmax[op.argmax_at(roi, grid, channel + c, tile.bin(cell, grid))] =
          pooled ? places[cell][c] : -1;
    });
  } else if constexpr (kReduction == Reduction::kRotated) {
    if (pooled) sum_rotated(region, tile, planes, values);
  } else {
    if (pooled) sum_separable(region, grid, tile, planes, values);
  }
  for_each_item(tile.cells(), channels, grid.channel_stride == 1, [&](int cell, int c) {
    static_cast<S*>(op.pooled)[op.pooled_at(roi, grid, channel + c, tile.bin(cell, grid))] =
        S(pooled ? values[cell][c] : region.blank());
  });
}

}  // namespace

void run(const PoolForward& op, Context& context) {
  int tiles = 0;
  for (int g = 0; g < op.grid_count; ++g)
    tiles += Tile::count_in(op.grids[g].rows, op.grids[g].columns);
  with_kernel_kind(op, [&](auto stored, auto reduction) {
    using S = decltype(stored);
    const int64_t blocks = op.roi_count * tiles * ceil_div(op.channels, kChannels<Real<S>>);
    launch(pool_tiles<S, decltype(reduction)::value>, blocks, kThreads, context,
           static_cast<const Pooling&>(op), tiles);
  });
}

}  // namespace rcnn
