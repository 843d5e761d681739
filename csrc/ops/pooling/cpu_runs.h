// RoIs that follow each other down one image of one map, and the rows that they need at any time.
#pragma once

#include "ops/pooling/cpu_lanes.h"
#include "ops/pooling/cpu_plan.h"

namespace rcnn {

// With this few channels, vectors across them would be mostly empty.
constexpr int kFewChannels = 4;

template <class T>
class RoiRun {
 public:
  Span rows{0, 0};
  int tallest = 0, width;

  RoiRun(const Pooling& op, const RoiPlan<T>* first, const RoiPlan<T>* last)
      : width(op.maps[first->map].width),
        first_(first),
        last_(last),
        stretch_(ceil_div(width, 64 * kWide<T>) * kWide<T>) {
    for (const RoiPlan<T>& roi : *this) {
      rows = rows.joined(roi.rows), tallest = max(tallest, roi.rows.size());
    }
    read_.resize(rows.size());
    for (const RoiPlan<T>& roi : *this) {
      const uint64_t bits = (uint64_t(2) << (roi.columns.end - 1) / stretch_) -
                            (uint64_t(1) << roi.columns.begin / stretch_);
      const AxisTaps<T>* down = roi.axes && op.grid_count == 1 ? &roi.axes[kDown] : nullptr;
      const int64_t count = down ? down->start(down->bins.end) : roi.rows.size();
      for (int64_t i = 0; i < count; ++i) {
        read_[(down ? down->pixels[i] : roi.rows.begin + i) - rows.begin] |= bits;
      }
    }
  }

  const RoiPlan<T>* begin() const { return first_; }
  const RoiPlan<T>* end() const { return last_; }

  // Calls visit(left, count) for stretches of the row that cover all that is read of it.
  template <class Visit>
  RCNN_INLINE void for_each_stretch(int y, Visit visit) const {
    for (uint64_t bits = read_[y - rows.begin]; bits;) {
      const uint64_t after = bits + (bits & -bits);  // carries through the lowest run of bits
      const int left = __builtin_ctzll(bits) * stretch_;
      visit(int64_t(left), (after ? min(__builtin_ctzll(after) * stretch_, width) : width) - left);
      bits &= after;
    }
  }

  double pixels_read() const {
    double total = 0;
    for (const uint64_t bits : read_) total += __builtin_popcountll(bits);
    return total * min(stretch_, width);
  }

 private:
  const RoiPlan<T>*first_, *last_;
  int stretch_;
  std::vector<uint64_t> read_;  // for each row, a bit for each stretch
};

template <class T>
std::vector<RoiRun<T>> split_into_runs(const Pooling& op, const Plan<T>& plan, int64_t longest) {
  std::vector<RoiRun<T>> runs;
  const RoiPlan<T>* const end = plan.rois.data() + plan.reading;
  for (const RoiPlan<T>*first = plan.rois.data(), *last; first != end; first = last) {
    last = std::find_if(first, first + min<int64_t>(longest, end - first), [&](const auto& roi) {
      return roi.map != first->map || roi.image != first->image;
    });
    runs.emplace_back(op, first, last);
  }
  return runs;
}

template <class T>
double pixels_read(const std::vector<RoiRun<T>>& runs) {
  double pixels = 0;
  for (const RoiRun<T>& run : runs) pixels += run.pixels_read();
  return pixels;
}

// Pixel (y, x) of a block of channels is at starts[y - top] + x * pixel_stride.
template <class S>
struct Rows {
  S* const* starts;
  int top;
  int64_t pixel_stride;

  RCNN_INLINE S* operator[](int y) const { return starts[y - top]; }
};

// Room for as many rows as one RoI spans, reused as a run moves down, so that it stays in the
// cache.
template <class T, int kCount>
class RowRing {
 public:
  void reset(int rows, int width) {
    // An odd number of lines a row, so that a column does not crowd into one set of the cache.
    row_size_ = int64_t(width | 1) * kCount, rows_ = rows, next_ = 0;
    memory_.reserve((rows + 1) * row_size_);
  }
  // The row that was handed out longest ago.
  T* take() {
    next_ = next_ == rows_ ? 1 : next_ + 1;
    return &memory_[next_ * row_size_];
  }
  // One more row, which is never handed out.
  T* spare() const { return memory_.data(); }

 private:
  Buffer<T> memory_;
  int64_t row_size_, rows_, next_;
};

// One block of channels of one image of a map.
template <class S, int kCount>
RCNN_INLINE Strided<S> plane_of(const Pooling& op, int level, int64_t image, int part,
                                int64_t channel) {
  const FeatureMap& map = op.maps[level];
  return {static_cast<S*>(map.data) + image * map.image_stride +
              (channel * op.parts() + part) * map.channel_stride,
          map.channel_stride * op.parts(), map.column_stride,
          int(min<int64_t>(kCount, op.channels - channel))};
}

// One block of channels of one grid of a RoI, in the pooled tensor and in its argmax.
template <class S, int kCount>
RCNN_INLINE Strided<S> pooled_of(const Pooling& op, int64_t roi, const Grid& grid, int part,
                                 int64_t channel) {
  return {static_cast<S*>(op.pooled) + op.pooled_at(roi, grid, channel, part), grid.channel_stride,
          grid.bin_stride, int(min<int64_t>(kCount, op.channels - channel))};
}
template <class I, int kCount>
RCNN_INLINE Strided<I> argmax_of(const Pooling& op, int64_t roi, const Grid& grid,
                                 int64_t channel) {
  return {op.argmax + op.argmax_at(roi, grid, channel, 0), grid.bins(), 1,
          int(min<int64_t>(kCount, op.channels - channel))};
}

// Packs a block of channels a row at a time, as a run moves down, and only where some RoI reads.
template <class T, int kCount>
class RunPacker {
 public:
  // Calls visit(roi, rows) for each RoI of the run.
  template <class S, class Visit>
  RCNN_INLINE void walk(const Pooling& op, const RoiRun<T>& run, int part, int64_t channel,
                        Visit visit) {
    const int64_t row_stride = op.maps[run.begin()->map].row_stride;
    const auto plane =
        plane_of<const S, kCount>(op, run.begin()->map, run.begin()->image, part, channel);
    const T** starts = starts_.reserve(run.rows.size());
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
      visit(roi, Rows<const T>{starts, run.rows.begin, kCount});
    }
  }

 private:
  RowRing<T, kCount> ring_;
  Buffer<const T*> starts_;
};

}  // namespace rcnn
