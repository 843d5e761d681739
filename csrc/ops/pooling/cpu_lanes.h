// Vectors run across channels: a Lanes holds a cache line's worth of one pixel's channels, or a
// single channel where there are too few to fill one.
#pragma once

#include <algorithm>

#include "cpu/memory.h"
#include "cpu/shuffle.h"

namespace rcnn {

template <class T>
constexpr int kWide = kCacheLine / sizeof(T);

template <class T, int kCount>
struct Lanes {
  using Part = std::conditional_t<kCount == 1, T, Vec<T>>;
  static constexpr int kStep = sizeof(Part) / sizeof(T), kParts = kCount / kStep;

  Part parts[kParts];

  template <class Make>
  static RCNN_INLINE Lanes from(Make make) {
    Lanes lanes;
    RCNN_UNROLL
    for (int i = 0; i < kParts; ++i) lanes.parts[i] = make(i);
    return lanes;
  }
  static RCNN_INLINE Lanes all(T value) {
    return from([&](int) { return Part(value); });
  }
  template <class S>
  static RCNN_INLINE Lanes load(const S* values) {
    if constexpr (kCount == 1) {
      return {{T(*values)}};
    } else {
      return from([&](int i) { return Part::load(values + i * kStep); });
    }
  }
  RCNN_INLINE void store(T* values) const {
    if constexpr (kCount == 1) {
      *values = parts[0];
    } else {
      RCNN_UNROLL
      for (int i = 0; i < kParts; ++i) parts[i].store(values + i * kStep);
    }
  }
  RCNN_INLINE Part operator[](int i) const { return parts[i]; }

  RCNN_INLINE Lanes times(Part weight) const {
    return from([&](int i) { return parts[i] * weight; });
  }
  RCNN_INLINE Lanes plus(Lanes other, Part weight) const {
    return from([&](int i) { return multiply_add(other[i], weight, parts[i]); });
  }
};

// Some channels of a run of pixels, or of bins, in a tensor.
template <class S>
struct Strided {
  S* data;
  int64_t channel_stride, pixel_stride;
  int channels;
};

// Covers `count` pixels with squares where the tensor has its pixels side by side, with vectors
// where it has its channels so, and with single elements otherwise.
template <class T, int kCount, class S, class Square, class Vector, class Element>
RCNN_INLINE void cover(Strided<S> t, int64_t count, Square square, Vector vector, Element element) {
  constexpr int n = Vec<T>::kSize;
  int64_t done = 0;
  if (kCount > 1 && t.channel_stride == 1 && t.channels == kCount) {
    for (; done < count; ++done) {
      RCNN_UNROLL
      for (int c = 0; c < kCount; c += n) vector(done, c);
    }
  } else if (kCount > 1 && t.pixel_stride == 1 && count >= n) {
    // A last square overlaps the one before it, unless it would add too little.
    while (count - done > n / 8) {
      done = min(done + n, count);
      for (int c = 0; c < t.channels; c += n) square(done - n, c);
    }
  }
  for (; done < count; ++done) {
    for (int c = 0; c < t.channels; ++c) element(done, c);
  }
}

// From a tensor into [count][kCount]. Lanes beyond its channels get harmless values.
template <int kCount, class T, class S>
void pack(Strided<const S> from, int64_t count, T* to) {
  using V = Vec<T>;
  const auto at = [&](int64_t p, int c) {
    return from.data + c * from.channel_stride + p * from.pixel_stride;
  };
  if (from.channels < kCount) std::fill_n(to, count * kCount, T(0));
  cover<T, kCount>(
      from, count,
      [&](int64_t p, int c) {
        V rows[V::kSize];
        RCNN_UNROLL
        for (int i = 0; i < V::kSize; ++i) rows[i] = V::load(at(p, min(c + i, from.channels - 1)));
        transpose(rows);
        RCNN_UNROLL
        for (int i = 0; i < V::kSize; ++i) rows[i].store(to + (p + i) * kCount + c);
      },
      [&](int64_t p, int c) { V::load(at(p, c)).store(to + p * kCount + c); },
      [&](int64_t p, int c) { to[p * kCount + c] = T(*at(p, c)); });
}

// From [count][kCount] into a tensor.
template <int kCount, class T, class S>
void unpack(const T* from, int64_t count, Strided<S> to) {
  using V = Vec<T>;
  const auto at = [&](int64_t p, int c) {
    return to.data + c * to.channel_stride + p * to.pixel_stride;
  };
  cover<T, kCount>(
      to, count,
      [&](int64_t p, int c) {
        V rows[V::kSize];
        RCNN_UNROLL
        for (int i = 0; i < V::kSize; ++i) rows[i] = V::load(from + (p + i) * kCount + c);
        transpose(rows);
        RCNN_UNROLL
        for (int i = 0; i < V::kSize; ++i) {
          if (c + i < to.channels) rows[i].store(at(p, c + i));
        }
      },
      [&](int64_t p, int c) { V::load(from + p * kCount + c).store(at(p, c)); },
      [&](int64_t p, int c) { *at(p, c) = S(from[p * kCount + c]); });
}

}  // namespace rcnn
