// All that does not depend on the channel is worked out once: each RoI's taps along both axes, and
// an order that visits each map from top to bottom.
#pragma once

#include <sstream>
#include <stdexcept>
#include <vector>

#include "cpu/ranking.h"
#include "ops/pooling/region.h"

namespace rcnn {

// The bins of one grid along one axis. All have the same number of taps, padded by repeats, so the
// inner loops have lengths that the processor can predict.
template <class T>
struct AxisTaps {
  Span bins;  // those that are not empty
  int count;
  const int* pixels;
  const T* weights;

  int64_t start(int bin) const { return int64_t(bin - bins.begin) * count; }
  Span window(int bin) const { return {pixels[start(bin)], pixels[start(bin + 1) - 1] + 1}; }
};

constexpr int kTapsPerPass = 4;  // across a bin, at a time

// Calls body(count), with a constant for the small counts that most bins have.
template <class Body>
RCNN_INLINE void with_known_count(int count, Body body) {
  if (count == 1) return body(std::integral_constant<int, 1>{});
  if (count == 2) return body(std::integral_constant<int, 2>{});
  if (count == 3) return body(std::integral_constant<int, 3>{});
  body(count);
}

template <class T>
struct RoiPlan {
  int64_t number, image;
  int map;
  T blank;
  Span rows, columns;       // that it reads; both empty if it reads nothing
  const AxisTaps<T>* axes;  // down and across for each grid; null for a rotated RoI
  double taps;              // reads for each channel
};

// Memory that stays where it is.
class Arena {
 public:
  template <class Item>
  Item* take(int64_t count) {
    const int64_t words = ceil_div<int64_t>(count * sizeof(Item), sizeof(int64_t));
    if (words > left_) {
      left_ = max(words, int64_t(96) << min<size_t>(2 * blocks_.size(), 8));
      next_ = blocks_.emplace_back(left_).data();
    }
    left_ -= words;
    return reinterpret_cast<Item*>(std::exchange(next_, next_ + words));
  }

  // Valid until the next call.
  template <class Item>
  Item* spare(int64_t count) {
    return reinterpret_cast<Item*>(spare_.reserve(count * sizeof(Item)));
  }

 private:
  Buffer<char> spare_;
  std::vector<Buffer<int64_t>> blocks_;
  int64_t* next_ = nullptr;
  int64_t left_ = 0;
};

template <class T>
void check_images(const Pooling& op) {
  for (int64_t k = 0; k < op.roi_count && !op.rois_per_image; ++k) {
    const Region<T> region(op, k);
    if (region.standing != Standing::kNoImage) continue;
    std::ostringstream message;
    message << "boxes[" << k << "] has image index " << region.given_index()
            << ", but the batch has " << op.images << " images";
    throw std::out_of_range(message.str());
  }
}

template <class T>
class Plan {
 public:
  // By map, image and top row; those that read nothing come last.
  std::vector<RoiPlan<T>> rois;
  int64_t reading = 0;  // how many read something
  double taps = 0;

  // Of `count` RoIs from number `first` on, whose images have been checked.
  Plan(const Pooling& op, int64_t first, int64_t count) : op_(op) {
    const double cycles = 80.0 * count * (op.grids[0].rows + op.grids[0].columns);
    arenas_.resize(threads_for(cycles));
    const Buffer<RoiPlan<T>> given(count);
    const int64_t size = ceil_div(count, arenas_.size());
    run_workers(arenas_.size(), cycles, [&](Tasks& tasks) {
      for (int64_t task; tasks.take(task);) {
        for (int64_t k = task * size; k < min(count, (task + 1) * size); ++k) {
          given[k] = plan_roi(first + k, arenas_[task]);
        }
      }
    });
    sort(given.data(), count);
  }

 private:
  RoiPlan<T> plan_roi(int64_t k, Arena& arena) const {
    const Region<T> region(op_, k);
    RoiPlan<T> roi{k, region.image, region.map, region.blank(), {0, 0}, {0, 0}, nullptr, 0};
    if (region.standing != Standing::kPooled) return roi;
    if (op_.rule == Rule::kRotated) {
      const RotatedBins<T> bins = region.rotated_bins();
      roi.rows = bins.rows_read(), roi.columns = bins.columns_read();
      const double ratio = op_.sampling_ratio, area = double(roi.rows.size()) * roi.columns.size();
      roi.taps = 16 * (ratio > 0 ? ratio * ratio * op_.bins : area + op_.bins);
    } else {
      auto* axes = arena.take<AxisTaps<T>>(2 * op_.grid_count);
      roi.axes = axes;
      for (int g = 0; g < op_.grid_count; ++g) {
        const auto down = *axes++ = plan_axis(region, kDown, op_.grids[g].rows, roi.rows, arena);
        const auto across = *axes++ =
            plan_axis(region, kAcross, op_.grids[g].columns, roi.columns, arena);
        roi.taps += double(down.start(down.bins.end)) * across.start(across.bins.end);
      }
    }
    if (roi.rows.empty() || roi.columns.empty()) roi.rows = roi.columns = {0, 0};
    return roi;
  }

  static AxisTaps<T> plan_axis(const Region<T>& region, Axis axis, int count, Span& read,
                               Arena& arena) {
    return region.with_bins(axis, count, [&](auto bin_at) {
      auto* const bins = arena.spare<decltype(bin_at(0))>(count);
      Span live{0, 0}, pixels_read = read;
      int most = 0;
      for (int b = 0; b < count; ++b) {
        const auto& bin = *new (bins + b) auto(bin_at(b));
        if (bin.span.empty()) continue;
        live = live.joined({b, b + 1}), most = max(most, bin.taps());
        pixels_read = pixels_read.joined(bin.span);
      }
      read = pixels_read;
      int* pixels = arena.take<int>(int64_t(live.size()) * most);
      T* weights = arena.take<T>(int64_t(live.size()) * most);
      const AxisTaps<T> taps{live, most, pixels, weights};
      for (int b = live.begin; b < live.end; ++b, pixels += most, weights += most) {
        const int last = bins[b].taps() - 1;
        bins[b].write_taps(0, last + 1, pixels, weights);
        if (last + 1 == most) continue;
        // The last tap shares its weight with its repeats, as a zero would turn infinity into NaN.
        // The first bin is never empty, so there is always a pixel to repeat.
        const T share = last < 0 ? T(0) : weights[last] / T(most - last);
        for (int i = max(last, 0); i < most; ++i) pixels[i] = pixels[last], weights[i] = share;
      }
      return taps;
    });
  }

  void sort(const RoiPlan<T>* given, int64_t count) {
    struct Item {
      uint64_t key;
      int64_t k;
    };
    const Buffer<Item> items(count), spare(count);
    int height = 0;
    for (int m = 0; m < op_.map_count; ++m) height = max(height, op_.maps[m].height);
    const uint64_t last = op_.map_count * op_.images * height;
    for (int64_t k = 0; k < count; ++k) {
      const RoiPlan<T>& roi = given[k];
      const uint64_t key = (roi.map * op_.images + roi.image) * height + roi.rows.begin;
      items[k] = {roi.rows.empty() ? last : key, k};
      reading += !roi.rows.empty(), taps += roi.taps;
    }
    radix_sort(items.data(), spare.data(), count, bit_width(last),
               [](Item item) { return item.key; });
    rois.reserve(count);
    for (int64_t i = 0; i < count; ++i) rois.push_back(given[items[i].k]);
  }

  const Pooling& op_;
  std::vector<Arena> arenas_;
};

}  // namespace rcnn
