// Every RoI op: RoIs are cut into bins by a Rule, and each bin takes a weighted sum or a maximum.
// A pyramid of maps and a pyramid of grids are each pooled in one call.
#pragma once

#include "geometry/storage.h"

namespace rcnn {

// Keep in step with rcnn_ops/_codes.py.
enum class Rule {
  kAlign,             // roi_align
  kAlignCentred,      // roi_align(aligned=True)
  kAlignSensitive,    // ps_roi_align
  kPrecise,           // precise_roi_pool
  kRotated,           // roi_align_rotated
  kRounded,           // roi_pool
  kRoundedSensitive,  // ps_roi_pool
  kCover,             // spp_pool
  kPaper,             // spp_pool(convention="paper")
};

constexpr int kMaxBinsPerSide = 4096;
constexpr int kMaxSamplingRatio = 64;
constexpr int64_t kMaxMapSide = 1 << 24;  // pixel numbers are exact in float up to here

struct FeatureMap {
  void* data;
  int height, width;
  int64_t image_stride, channel_stride, row_stride, column_stride;
  double scale;
  double min_area, max_area;  // the RoIs that this map serves, in the boxes' own units
};

struct Grid {
  int rows, columns;
  int64_t first_bin;
  // Where its bins lie, in row-major order, within one RoI's part of the pooled tensor.
  int64_t offset, channel_stride, bin_stride;

  RCNN_INLINE int bins() const { return rows * columns; }
};

struct Pooling {
  Rule rule;
  bool maximum;
  int sampling_ratio;
  int derivative;  // if not 0, pool the weights' derivatives by that number of the box, from 1
  Dtype dtype;     // of the maps and the pooled tensor; RoIs come in its Real type
  int64_t images, channels, roi_count;  // channels of the pooled tensor
  const void* rois;
  int64_t rois_per_image;  // 0 if each RoI starts with its image's index
  int map_count, grid_count;
  FeatureMap maps[kMaxLevels];
  Grid grids[kMaxLevels];
  int64_t bins;  // of all grids
  void* pooled;
  int64_t roi_stride;
  int32_t* argmax;  // y * width + x, or -1; contiguous; may be null in the forward pass

  // In a position-sensitive op, bin b of channel c reads the map's channel c * parts() + b.
  RCNN_INLINE bool sensitive() const {
    return rule == Rule::kAlignSensitive || rule == Rule::kRoundedSensitive;
  }
  RCNN_INLINE int parts() const { return sensitive() ? grids[0].bins() : 1; }
  RCNN_INLINE bool has_windows() const { return rule >= Rule::kRounded; }
  // SPP follows adaptive_max_pool2d in this; roi_pool follows torchvision, and skips NaN.
  RCNN_INLINE bool propagates_nan() const { return rule >= Rule::kCover; }

  RCNN_INLINE int64_t pooled_at(int64_t roi, const Grid& grid, int64_t channel, int bin) const {
    return roi * roi_stride + grid.offset + channel * grid.channel_stride + bin * grid.bin_stride;
  }
  RCNN_INLINE int64_t argmax_at(int64_t roi, const Grid& grid, int64_t channel, int bin) const {
    return (roi * bins + grid.first_bin) * channels + channel * grid.bins() + bin;
  }
};

// Reads the maps and writes `pooled`.
struct PoolForward : Pooling {};
// Reads `pooled` as a gradient and writes the one map. The sums are in a fixed order.
struct PoolBackward : Pooling {};

void run(const PoolForward&, Context&);
void run(const PoolBackward&, Context&);

}  // namespace rcnn
