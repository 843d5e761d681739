// A block owns a tile of the gradient, and gathers from the RoIs that overlap it, in their order.
// There are no atomics, the sums have a fixed order, and each element is written exactly once.
#include "ops/pooling/cuda_tile.h"

namespace rcnn {
namespace {

constexpr int kSlices =
    kThreads / kCells;  // threads that share a pixel, each with its own channels

struct Footprint {
  int64_t image;
  Span rows, columns;
};

template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    find_footprints(const __grid_constant__ Pooling op, Footprint* footprints) {
  if (item() >= op.roi_count) return;
  const Region<T> region(op, item());
  const auto read = [&](Axis axis) {
    Span all{0, 0};
    for (int g = 0; g < op.grid_count; ++g) {
      const int bins = axis == kDown ? op.grids[g].rows : op.grids[g].columns;
      for (int b = 0; b < bins; ++b) {
        all = all.joined(region.with_bin(axis, bins, b, [](const auto& bin) { return bin.span; }));
      }
    }
    return all;
  };
  if (region.standing != Standing::kPooled) {
    footprints[item()] = {-1, {0, 0}, {0, 0}};
  } else if (op.rule == Rule::kRotated) {
    const RotatedBins<T> bins = region.rotated_bins();
    footprints[item()] = {region.image, bins.rows_read(), bins.columns_read()};
  } else {
    footprints[item()] = {region.image, read(kDown), read(kAcross)};
  }
}

// One block's share of the gradient, and one thread's sums.
template <class S, Reduction kReduction>
struct Gatherer {
  using T = Real<S>;
  static constexpr int kOwn = kChannels<T> / kSlices;

  const Pooling& op;
  Staged<T, T>& staged;
  Tile pixels;
  int64_t channel;
  int channels, part;
  T sums[kOwn];

  // Threads beyond the edge of the map find no weights, and their sums are dropped.
  RCNN_DEVICE int down() const { return threadIdx.x % kCells / kSide; }
  RCNN_DEVICE int across() const { return threadIdx.x % kSide; }
  RCNN_DEVICE int first_own() const { return threadIdx.x / kCells * kOwn; }

  RCNN_DEVICE void gather(int64_t roi) {
    const Region<T> region(op, roi);
    for (int g = 0; g < op.grid_count; ++g) {
      const BinRange range = BinRange::of(op, op.grids[g], part);
      for (int t = 0; t < Tile::count_in(range.rows.size(), range.columns.size()); ++t) {
        const Tile bins = Tile::within(range.rows, range.columns, t);
        __syncthreads();  // the last tile has been read
        if constexpr (kReduction == Reduction::kRotated) {
          gather_rotated(roi, region, bins);
        } else {
          gather_separable(roi, region, op.grids[g], bins);
        }
      }
    }
  }

  RCNN_DEVICE void stage(int64_t roi, const Grid& grid, const Tile& bins, int cell, int c) const {
    staged[cell][c] = T(static_cast<const S*>(
        op.pooled)[op.pooled_at(roi, grid, channel + c, bins.bin(cell, grid))]);
  }
  RCNN_DEVICE void add(int cell, T weight) {
    RCNN_UNROLL
    for (int c = 0; c < kOwn; ++c)
      sums[c] = std::fma(staged[cell][first_own() + c], weight, sums[c]);
  }

  RCNN_DEVICE void gather_separable(int64_t roi, const Region<T>& region, const Grid& grid,
                                    const Tile& bins) {
    __shared__ T weights[2][kSide][kSide];  // axis, bin, pixel
    __shared__ uint32_t touching;           // a bit for each bin of each axis that reaches the tile
    if (warp() == 0) {
      const BinKeeper keeper(bins, grid);
      const Span span = keeper.axis == kDown ? pixels.rows : pixels.columns;
      bool touches = false;
      if (keeper.active) {
        T* const own = weights[keeper.axis][keeper.slot];
        for (int p = 0; p < kSide; ++p) own[p] = 0;
        region.with_bin(keeper.axis, keeper.bins, keeper.bin, [&](const auto& bin) {
          touches = !bin.span.within(span).empty();
          if (touches) bin.add_weights(span, own);
        });
      }
      const uint32_t votes = ballot(touches);
      if (lane() == 0) touching = votes;
    }
    __syncthreads();
    const uint32_t rows = touching % (1 << kSide), columns = touching >> kSide;
    if (!rows || !columns) return;

    // Bins lie in order, so those that reach the tile form a rectangle.
    const Span ys{__ffs(rows) - 1, kWarp - __clz(rows)},
        xs{__ffs(columns) - 1, kWarp - __clz(columns)};
    const Tile near{{bins.rows.begin + ys.begin, bins.rows.begin + ys.end},
                    {bins.columns.begin + xs.begin, bins.columns.begin + xs.end}};
    const auto for_each_weight = [&](auto use) {
      for (int y = ys.begin; y < ys.end; ++y) {
        if (weights[kDown][y][down()] == 0) continue;
        for (int x = xs.begin; x < xs.end; ++x) {
          const T weight = weights[kDown][y][down()] * weights[kAcross][x][across()];
          if (weight != 0) use((y - ys.begin) * xs.size() + x - xs.begin, weight);
        }
      }
    };
    for_each_item(near.cells(), channels, grid.channel_stride == 1,
                  [&](int cell, int c) { stage(roi, grid, near, cell, c); });
    if constexpr (kReduction == Reduction::kMaximum) {
      __shared__ Staged<int, T> places;
      for_each_item(near.cells(), channels, false, [&](int cell, int c) {
        places[cell][c] = op.argmax[op.argmax_at(roi, grid, channel + c, near.bin(cell, grid))];
      });
      __syncthreads();
      for_each_weight([&](int cell, T) {
        const int here =
            (pixels.rows.begin + down()) * op.maps[0].width + pixels.columns.begin + across();
        RCNN_UNROLL
        for (int c = 0; c < kOwn; ++c) {
          if (places[cell][first_own() + c] == here) sums[c] += staged[cell][first_own() + c];
        }
      });
    } else {
      __syncthreads();
      for_each_weight([&](int cell, T weight) { add(cell, weight); });
    }
  }

  RCNN_DEVICE void gather_rotated(int64_t roi, const Region<T>& region, const Tile& bins) {
    const Grid& grid = op.grids[0];
    for_each_item(bins.cells(), channels, grid.channel_stride == 1,
                  [&](int cell, int c) { stage(roi, grid, bins, cell, c); });
    __syncthreads();
    const RotatedBins<T> rotated = region.rotated_bins();
    const int y = pixels.rows.begin + down(), x = pixels.columns.begin + across();
    for (int cell = 0; cell < bins.cells(); ++cell) {
      T weight = 0;
      rotated.for_each_tap(bins.row(cell), bins.column(cell), {y, y + 1}, {x, x + 1},
                           [&](int, int, T share) { weight += share; });
      if (weight != 0) add(cell, weight);
    }
  }

  RCNN_DEVICE void write(int64_t image) const {
    __syncthreads();
    RCNN_UNROLL
    for (int c = 0; c < kOwn; ++c) staged[threadIdx.x % kCells][first_own() + c] = sums[c];
    __syncthreads();
    const FeatureMap& map = op.maps[0];
    S* const planes = static_cast<S*>(map.data) + image * map.image_stride;
    for_each_item(kCells, channels, map.channel_stride == 1, [&](int cell, int c) {
      const int y = pixels.rows.begin + cell / kSide, x = pixels.columns.begin + cell % kSide;
      if (y >= map.height || x >= map.width) return;
      planes[((channel + c) * op.parts() + part) * map.channel_stride + y * map.row_stride +
             x * map.column_stride] = S(staged[cell][c]);
    });
  }
};

template <class S, Reduction kReduction>
__global__ void __launch_bounds__(kThreads, sizeof(S) == 8 ? 1 : 2)
    gather_tiles(const __grid_constant__ Pooling op, const Footprint* footprints) {
  using T = Real<S>;
  __shared__ Staged<T, T> staged;
  __shared__ uint32_t overlapping[kThreads / kWarp];
  const FeatureMap& map = op.maps[0];
  BlockDigits digits;
  const int64_t channel = int64_t(digits.next(ceil_div(op.channels, kChannels<T>))) * kChannels<T>;
  const int part = digits.next(op.parts());
  const Tile pixels = Tile::within({0, map.height}, {0, map.width},
                                   digits.next(Tile::count_in(map.height, map.width)));
  const int64_t image = digits.rest;
  const int channels = min<int64_t>(kChannels<T>, op.channels - channel);
  Gatherer<S, kReduction> gatherer{op, staged, pixels, channel, channels, part, {}};

  const int64_t begin = image * op.rois_per_image;
  const int64_t end =
      op.rois_per_image ? min(begin + op.rois_per_image, op.roi_count) : op.roi_count;
  for (int64_t first = begin; first < end; first += kThreads) {
    bool overlaps = false;
    if (first + threadIdx.x < end) {
      const Footprint roi = footprints[first + threadIdx.x];
      overlaps = roi.image == image && !roi.rows.within(pixels.rows).empty() &&
                 !roi.columns.within(pixels.columns).empty();
    }
    const uint32_t votes = ballot(overlaps);
    __syncthreads();
    if (lane() == 0) overlapping[warp()] = votes;
    __syncthreads();
    for (int w = 0; w < kThreads / kWarp; ++w) {
      for (uint32_t bits = overlapping[w]; bits; bits &= bits - 1) {
        gatherer.gather(first + w * kWarp + __ffs(bits) - 1);
      }
    }
  }
  gatherer.write(image);
}

}  // namespace

void run(const PoolBackward& op, Context& context) {
  const Pooling& pooling = op;
  const int64_t tiles =
      op.images * op.parts() * Tile::count_in(op.maps[0].height, op.maps[0].width);
  Footprint* const footprints = context.scratch<Footprint>(op.roi_count);
  with_kernel_kind(op, [&](auto stored, auto reduction) {
    using S = decltype(stored);
    launch_items(find_footprints<Real<S>>, op.roi_count, context, pooling, footprints);
    launch(gather_tiles<S, decltype(reduction)::value>,
           tiles * ceil_div(op.channels, kChannels<Real<S>>), kThreads, context, pooling,
           footprints);
  });
}

}  // namespace rcnn
