// Weighted sums from a few channels to many bins, as in warping an image. Each row that a RoI reads
// is resampled across just once, and the bins then blend those lines, a vector of bins at a time.
#include "ops/pooling/cpu_kernels.h"
#include "ops/pooling/cpu_runs.h"

namespace rcnn {
namespace {

// One thread's buffers. A line holds all channels if the result is channels-last, and else one.
template <class S>
class Resizer {
  using T = Real<S>;
  using V = Vec<T>;

 public:
  explicit Resizer(const Pooling& op)
      : op_(op),
        grid_(op.grids[0]),
        together_(grid_.bin_stride),
        length_(int64_t(grid_.columns) * together_),
        padded_(ceil_div(length_, V::kSize) * V::kSize),
        sums_(padded_) {}

  void resize(const RoiPlan<T>& roi) {
    const AxisTaps<T>& down = roi.axes[kDown];
    const int passes = ceil_div(roi.axes[kAcross].count, kTapsPerPass);
    // Bins move one way, so the lines of the last few rows are all that is needed again.
    const int64_t slots = int64_t(1) << bit_width(min(down.count, roi.rows.size()));
    lines_.reserve(slots * passes * padded_);
    for (int64_t channel = 0; channel < op_.channels; channel += together_) {
      held_.assign(slots, -1);
      S* out = static_cast<S*>(op_.pooled) + op_.pooled_at(roi.number, grid_, channel, 0);
      for (int y = 0; y < grid_.rows; ++y, out += length_) {
        std::fill_n(sums_.data(), padded_, T(0));
        for (int pass = 0; pass < passes && down.bins.contains(y); ++pass) {
          for (int64_t j = down.start(y); j < down.start(y + 1); ++j) {
            const int row = down.pixels[j], slot = row & (slots - 1);
            T* const lines = &lines_[int64_t(slot) * passes * padded_];
            if (std::exchange(held_[slot], row) != row) resample_row(roi, channel, row, lines);
            add(lines + pass * padded_, V(down.weights[j]));
          }
        }
        unpack<1>(sums_.data(), length_, out, 0, 1, 1);
      }
    }
  }

 private:
  RCNN_INLINE void add(const T* line, V weight) const {
    T* const sums = sums_.data();
    for (int64_t i = 0, end = padded_; i < end; i += V::kSize)
      multiply_add(V::load(line + i), weight, V::load(sums + i)).store(sums + i);
  }

  // A line for each pass, in the order of SeparableBins::sum, which keeps the last bit the same.
  void resample_row(const RoiPlan<T>& roi, int64_t channel, int row, T* line) const {
    const AxisTaps<T> across = roi.axes[kAcross];
    const auto plane = plane_of<const S, 1>(op_, roi.map, roi.image, 0, channel)
                           .from(row * op_.maps[roi.map].row_stride);
    for (int done = 0; done < across.count; done += kTapsPerPass, line += padded_) {
      std::fill_n(line, padded_, T(0));
      with_known_count(min(across.count - done, kTapsPerPass), [&](auto count) {
        with_known_count(together_, [&](auto channels) {
          const int* xs = across.pixels + done;
          const T* weights = across.weights + done;
          T* to = line + int64_t(across.bins.begin) * channels;
          for (int left = across.bins.size(); left > 0;
               --left, xs += across.count, weights += across.count) {
            for (int c = 0; c < channels; ++c) {
              const S* const from = plane.data + c * plane.channel_stride;
              T sum = T(from[xs[0] * plane.pixel_stride]) * weights[0];
              for (int i = 1; i < count; ++i)
                sum = multiply_add(T(from[xs[i] * plane.pixel_stride]), weights[i], sum);
              *to++ = sum;
            }
          }
        });
      });
    }
  }

  const Pooling& op_;
  const Grid grid_;
  const int together_;
  const int64_t length_, padded_;
  Buffer<T> sums_, lines_;
  std::vector<int> held_;  // the row whose lines are in each slot
};

}  // namespace

template <class S>
void resize_regions(const Pooling& op, const Plan<Real<S>>& plan) {
  run_workers(plan.reading, plan.taps * op.channels / 2, [&](Tasks& tasks) {
    Resizer<S> resizer(op);
    for (int64_t task; tasks.take(task);) resizer.resize(plan.rois[task]);
  });
}

RCNN_INSTANTIATE_FORWARD(resize_regions);

}  // namespace rcnn
