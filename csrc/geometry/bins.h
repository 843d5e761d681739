// One bin of a RoI along one axis, as weights on pixels. Every upright pooling rule is separable,
// so these three kinds of bin are all that tells the ops apart. Each kind offers:
//
//   span                                 the pixels that it may read
//   add_weights(pixels, weights)         adds the weight of pixel p to weights[p - pixels.begin]
//   taps(), write_taps(...)              the same as a list, which may skip pixels that weigh 0
#pragma once

#include "geometry/number.h"

namespace rcnn {

struct Span {
  int begin, end;

  RCNN_INLINE int size() const { return end - begin; }
  RCNN_INLINE bool empty() const { return end <= begin; }
  RCNN_INLINE bool contains(int i) const { return begin <= i && i < end; }
  RCNN_INLINE Span within(Span other) const {
    return {max(begin, other.begin), min(end, other.end)};
  }
  RCNN_INLINE Span joined(Span other) const {
    if (empty() || other.empty()) return empty() ? other : *this;
    return {min(begin, other.begin), max(end, other.end)};
  }
};

// A RoI along one axis of a map of `size` pixels, whose centres lie at the integers.
template <class T>
struct Extent {
  T start, length;
  int size;
  // If set, bins give the derivatives of their weights as start and length move at these rates.
  bool derivative;
  T start_rate, length_rate;

  RCNN_INLINE T rate_at(T fraction) const { return start_rate + fraction * length_rate; }
};

// Linear interpolation at a position in [-1, size]. Beyond the outer centres it is flat.
template <class T>
struct Interpolation {
  int low, high;
  T high_weight;
  bool flat;

  RCNN_INLINE Interpolation(T position, int size) {
    low = min(int(at_least(position, T(0))), size - 1);
    high = min(low + 1, size - 1);
    flat = position < 0 || low == high;
    high_weight = flat ? T(0) : position - T(low);
  }
};

// More samples than this in a bin cannot be counted in float.
constexpr int kMaxSamples = 1 << 24;

template <class T>
RCNN_INLINE int samples_in_bin(T bin_length, int sampling_ratio) {
  if (sampling_ratio > 0) return sampling_ratio;
  return int(std::ceil(clamp(bin_length, T(0), T(kMaxSamples))));
}

// Taps [first, first + count) of a bin that reads every pixel of its span.
template <class Bin, class T>
RCNN_INLINE void write_dense_taps(const Bin& bin, int first, int count, int* pixels, T* weights) {
  const int begin = bin.span.begin + first;
  for (int i = 0; i < count; ++i) {
    pixels[i] = begin + i, weights[i] = 0;
    keep_scalar();
  }
  bin.add_weights({begin, begin + count}, weights);
}

// RoIAlign: the mean of evenly spaced interpolated samples. Those outside [-1, size] count as 0,
// and are never visited, so the work is bounded by the map however large the box.
template <class T>
class SampledBin {
 public:
  Span span{0, 0};

  RCNN_INLINE SampledBin(const Extent<T>& extent, int bins, int bin, int sampling_ratio)
      : extent_(extent), bins_(bins), bin_(bin), length_(extent.length / T(bins)) {
    start_ = extent.start + T(bin) * length_;
    count_ = samples_in_bin(length_, sampling_ratio);
    inside_ = between({0, count_}, T(-1), T(extent.size));
    if (inside_.empty()) return;
    span = {interpolate(inside_.begin).low, interpolate(inside_.end - 1).high + 1};
  }

  RCNN_INLINE void add_weights(Span pixels, T* weights) const {
    const bool whole = pixels.begin <= span.begin && span.end <= pixels.end;
    const Span near = whole ? inside_ : between(inside_, T(pixels.begin - 1), T(pixels.end));
    for (int i = near.begin; i < near.end; ++i) {
      const Sample s = sample(i);
      if (pixels.contains(s.low)) weights[s.low - pixels.begin] += s.low_weight;
      if (pixels.contains(s.high)) weights[s.high - pixels.begin] += s.high_weight;
    }
  }

  RCNN_INLINE int taps() const { return min(span.size(), 2 * inside_.size()); }

  RCNN_INLINE void write_taps(int first, int count, int* pixels, T* weights) const {
    if (taps() == span.size()) return write_dense_taps(*this, first, count, pixels, weights);
    for (int i = 0; i < count; ++i) {
      const Sample s = sample(inside_.begin + (first + i) / 2);
      pixels[i] = (first + i) % 2 ? s.high : s.low;
      weights[i] = (first + i) % 2 ? s.high_weight : s.low_weight;
    }
  }

 private:
  struct Sample {
    int low, high;
    T low_weight, high_weight;
  };

  // Samples are numbered from left to right, even in an inverted box.
  RCNN_INLINE T offset(int i) const { return T(length_ < 0 ? count_ - 1 - i : i) + T(0.5); }
  RCNN_INLINE T position(int i) const { return start_ + offset(i) * length_ / T(count_); }
  RCNN_INLINE Interpolation<T> interpolate(int i) const { return {position(i), extent_.size}; }

  RCNN_INLINE Sample sample(int i) const {
    const Interpolation<T> at = interpolate(i);
    const T share = T(1) / T(count_);
    if (!extent_.derivative) {
      return {at.low, at.high, (T(1) - at.high_weight) * share, at.high_weight * share};
    }
    const T rate = at.flat ? T(0) : extent_.rate_at((T(bin_) + offset(i) * share) / T(bins_));
    return {at.low, at.high, -rate * share, rate * share};
  }

  // The first of `samples` for which a condition holds that goes on holding.
  template <class Condition>
  static RCNN_INLINE int first_where(Span samples, Condition holds) {
    if (samples.empty() || holds(samples.begin)) return samples.begin;
    if (!holds(samples.end - 1)) return samples.end;
    while (!samples.empty()) {
      const int middle = samples.begin + samples.size() / 2;
      samples = holds(middle) ? Span{samples.begin, middle} : Span{middle + 1, samples.end};
    }
    return samples.begin;
  }
  RCNN_INLINE Span between(Span samples, T low, T high) const {
    return {first_where(samples, [&](int i) { return position(i) >= low; }),
            first_where(samples, [&](int i) { return position(i) > high; })};
  }

  Extent<T> extent_;
  int bins_, bin_, count_;
  T length_, start_;
  Span inside_;
};

// Precise RoI pooling: the exact mean of the interpolated map, which SampledBin tends to.
template <class T>
class IntegralBin {
 public:
  Span span{0, 0};

  RCNN_INLINE IntegralBin(const Extent<T>& extent, int bins, int bin)
      : size_(extent.size), derivative_(extent.derivative) {
    const T from = T(bin) / T(bins), to = T(bin + 1) / T(bins);
    from_ = extent.start + from * extent.length, to_ = extent.start + to * extent.length;
    from_rate_ = extent.rate_at(from), to_rate_ = extent.rate_at(to);
    const T low = at_least(from_, T(-1)), high = at_most(to_, T(size_));
    if (low < high)
      span = {Interpolation<T>(low, size_).low, Interpolation<T>(high, size_).high + 1};
  }

  RCNN_INLINE void add_weights(Span pixels, T* weights) const {
    const Span both = span.within(pixels);
    for (int p = both.begin; p < both.end; ++p) {
      const T mean = (integral(p, T(p - 1), T(p)) + integral(p, T(p), T(p + 1))) / (to_ - from_);
      const T rate = (mean - hat(p, from_)) * from_rate_ + (hat(p, to_) - mean) * to_rate_;
      weights[p - pixels.begin] += derivative_ ? rate / (to_ - from_) : mean;
    }
  }
  RCNN_INLINE int taps() const { return span.size(); }
  RCNN_INLINE void write_taps(int first, int count, int* pixels, T* weights) const {
    write_dense_taps(*this, first, count, pixels, weights);
  }

 private:
  // The weight of a pixel in the interpolation at x.
  RCNN_INLINE T hat(int pixel, T x) const {
    if (x < T(-1) || x > T(size_)) return 0;
    return at_least(T(1) - magnitude(clamp(x, T(0), T(size_ - 1)) - T(pixel)), T(0));
  }
  // Over the bin's part of a stretch on which the hat is linear.
  RCNN_INLINE T integral(int pixel, T low, T high) const {
    low = max(low, from_), high = min(high, to_);
    return low < high ? (high - low) * hat(pixel, T(0.5) * (low + high)) : T(0);
  }

  int size_;
  bool derivative_;
  T from_, to_, from_rate_, to_rate_;
};

// RoI and SPP pooling: whole cells, equally weighted.
template <class T>
struct WindowBin {
  Span span;

  RCNN_INLINE void add_weights(Span pixels, T* weights) const {
    const Span both = span.within(pixels);
    for (int p = both.begin; p < both.end; ++p)
      weights[p - pixels.begin] += T(1) / T(span.size()), keep_scalar();
  }
  RCNN_INLINE int taps() const { return at_least(span.size(), 0); }
  RCNN_INLINE void write_taps(int first, int count, int* pixels, T* weights) const {
    write_dense_taps(*this, first, count, pixels, weights);
  }
};

// Fast R-CNN's bin edges, in floating point as torchvision takes them.
template <class T>
RCNN_INLINE Span rounded_bin(Span window, int bins, int bin) {
  const T length = T(at_least(window.size(), 1)) / T(bins);
  return {window.begin + int(std::floor(T(bin) * length)),
          window.begin + int(std::ceil(T(bin + 1) * length))};
}

// SPP-net's bin edges, in integers.
RCNN_INLINE Span pyramid_bin(Span window, int bins, int bin) {
  const int64_t size = at_least(window.size(), 0);
  return {window.begin + int(bin * size / bins),
          window.begin + int(ceil_div((bin + 1) * size, bins))};
}

}  // namespace rcnn
