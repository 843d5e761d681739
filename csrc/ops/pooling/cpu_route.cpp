// The backward pass of a maximum: each bin's gradient is added to the pixel that its argmax names.
// A task owns a block of one image's channels and takes the RoIs in their given order, so the sums
// need no atomics.
#include "ops/pooling/cpu_kernels.h"
#include "ops/pooling/cpu_runs.h"

namespace rcnn {
namespace {

constexpr int kBlock = 16;

// The RoIs of one image, and a run of its pixels that holds all that they read.
struct ImageRois {
  std::vector<int32_t> numbers;
  Span pixels{0, 0};
};

template <class T>
std::vector<ImageRois> rois_by_image(const Pooling& op) {
  check_images<T>(op);
  const FeatureMap& map = op.maps[0];
  std::vector<ImageRois> images(op.images);
  for (int64_t k = 0; k < op.roi_count; ++k) {
    const Region<T> region(op, k);
    if (region.standing != Standing::kPooled) continue;
    const Span cells = region.window(kDown);
    Span rows{0, 0};
    for (int g = 0; g < op.grid_count; ++g) {
      const int count = op.grids[g].rows;
      rows = rows.joined({region.window_bin(kDown, cells, count, 0).begin,
                          region.window_bin(kDown, cells, count, count - 1).end});
    }
    if (rows.empty()) continue;
    ImageRois& own = images[region.image];
    own.numbers.push_back(k);
    own.pixels = own.pixels.joined({rows.begin * map.width, rows.end * map.width});
  }
  return images;
}

// One channel of one grid of one RoI. `sums` starts at the first of `pixels`.
template <int kGradStride, int kSumStride, class S, class T>
RCNN_INLINE void add_bins(const S* grad, const int32_t* argmax, int64_t bins, Span pixels,
                          T* sums) {
#pragma GCC unroll 4
  for (int64_t bin = 0; bin < bins; ++bin) {
    const uint64_t at = uint32_t(argmax[bin]) - uint32_t(pixels.begin);
    if (__builtin_expect(at < uint32_t(pixels.size()), true))
      sums[at * kSumStride] += T(grad[bin * kGradStride]);
  }
}

template <int kSumStride, class S, class T>
__attribute__((noinline)) void route_block(const Pooling& op, const ImageRois& rois,
                                           int64_t channel, T* sums, int64_t channel_stride,
                                           Buffer<T>& tile) {
  const Span pixels = rois.pixels;
  for (size_t i = 0; i < rois.numbers.size(); ++i) {
    const int64_t roi = rois.numbers[i], next = rois.numbers[min(i + 1, rois.numbers.size() - 1)];
    for (int g = 0; g < op.grid_count; ++g) {
      const Grid& grid = op.grids[g];
      const int64_t bins = grid.bins();
      const auto grad = pooled_of<const S, kBlock>(op, roi, grid, 0, channel);
      const auto next_grad = pooled_of<const S, kBlock>(op, next, grid, 0, channel);
      const int32_t* const argmax = op.argmax + op.argmax_at(roi, grid, channel, 0);
      const int32_t* const next_argmax = op.argmax + op.argmax_at(next, grid, channel, 0);
      const bool in_order = grad.pixel_stride == 1;
      if (!in_order)
        prefetch(next_grad, bins), pack<kBlock>(grad, bins, tile.reserve(bins * kBlock));
      for (int c = 0; c < grad.channels; ++c) {
        for (int64_t bin = 0; bin < bins; bin += kWide<int32_t>) {
          __builtin_prefetch(next_argmax + c * bins + bin);
          if (in_order) __builtin_prefetch(next_grad.data + c * grad.channel_stride + bin);
        }
        T* const plane = sums + c * channel_stride;
        if (in_order) {
          add_bins<1, kSumStride>(grad.data + c * grad.channel_stride, argmax + c * bins, bins,
                                  pixels, plane);
        } else {
          add_bins<kBlock, kSumStride>(&tile[c], argmax + c * bins, bins, pixels, plane);
        }
      }
    }
  }
}

// Sums in T, kCount channels side by side, and then writes the result in its own type and layout.
template <int kCount, class S, class T>
void route_through(Buffer<T>& sums, const Pooling& op, const ImageRois& rois, int64_t channel,
                   Strided<S> result, Buffer<T>& tile) {
  const int64_t pixels = rois.pixels.size(), planes = ceil_div(result.channels, kCount);
  std::fill_n(sums.reserve(planes * pixels * kCount), planes * pixels * kCount, T(0));
  route_block<kCount, S>(op, rois, channel, sums.data(), kCount == 1 ? pixels : 1, tile);
  result.channels = min(result.channels, kCount);
  for (int64_t p = 0; p < planes; ++p)
    unpack<kCount>(&sums[p * pixels], pixels, result.from(p * result.channel_stride));
}

template <class S>
void route(const Pooling& op) {
  using T = Real<S>;
  const FeatureMap& map = op.maps[0];
  const auto images = rois_by_image<T>(op);
  const int64_t blocks = ceil_div(op.channels, kBlock);
  fill_with_zeros(map.data, op.images * op.channels * map.height * map.width * sizeof(S));
  double cycles = 2.0 * op.roi_count * op.bins;
  for (const ImageRois& rois : images) cycles += rois.pixels.size() / 8;
  run_workers(op.images * blocks, cycles * op.channels, [&](Tasks& tasks) {
    Buffer<T> sums, tile;
    for (int64_t task; tasks.take(task);) {
      const int64_t image = task / blocks, channel = task % blocks * kBlock;
      const ImageRois& rois = images[image];
      if (rois.numbers.empty()) continue;
      const auto result =
          plane_of<S, kBlock>(op, 0, image, 0, channel).from(rois.pixels.begin * map.column_stride);
      if constexpr (std::is_same_v<S, T>) {
        if (map.column_stride == 1) {
          route_block<1, S>(op, rois, channel, result.data, result.channel_stride, tile);
          continue;
        }
      }
      if (map.column_stride == 1 || op.channels <= kFewChannels) {
        route_through<1>(sums, op, rois, channel, result, tile);
      } else {
        route_through<kBlock>(sums, op, rois, channel, result, tile);
      }
    }
  });
}

}  // namespace

void route_to_maxima(const Pooling& op) {
  with_storage(op.dtype, [&](auto stored) { route<decltype(stored)>(op); });
}

}  // namespace rcnn
