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

  RCNN_INLINE Lanes operator+(Lanes other) const {
    return from([&](int i) { return parts[i] + other[i]; });
  }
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

  RCNN_INLINE Strided from(int64_t offset) const {
    return {data + offset, channel_stride, pixel_stride, channels};
  }
};

// Results and gradients are visited out of order, so the processor cannot see their lines coming.
template <class S>
RCNN_INLINE void prefetch(const Strided<S>& t, int64_t count) {
  constexpr int64_t kLine = kCacheLine / sizeof(S), kMostLines = 256;
  const bool packed = t.pixel_stride == 1 && t.channel_stride == count;
  if (!packed && t.channel_stride != 1) return;
  const int64_t lines = min(packed ? ceil_div(t.channels * count, kLine) : count, kMostLines);
  const int64_t step = packed ? kLine : t.pixel_stride;
  for (int64_t i = 0; i < lines; ++i) __builtin_prefetch(t.data + i * step, !std::is_const_v<S>);
}

// Copies `count` pixels between a tensor and [count][kCount]: by transposed squares where the
// tensor has its pixels side by side, by vectors where it has its channels so, and else one by one.
template <bool kPack, int kCount, class T, class S>
RCNN_INLINE void exchange(const Strided<S> t, int64_t count, T* lanes, int64_t ahead = 0) {
  using V = Vec<std::remove_const_t<T>>;
  constexpr int n = V::kSize;
  int64_t done = 0;
  if (kCount > 1 && t.channel_stride == 1 && t.channels == kCount) {
    for (; done < count; ++done) {
      RCNN_UNROLL
      for (int c = 0; c < kCount; c += n) {
        S* const stored = t.data + done * t.pixel_stride + c;
        if constexpr (kPack) {
          V::load(stored).store(lanes + done * kCount + c);
        } else {
          V::load(lanes + done * kCount + c).store(stored);
        }
      }
    }
  } else if (kCount == 1 && t.pixel_stride == 1) {
    for (; done + n <= count; done += n) {
      if constexpr (kPack) {
        V::load(t.data + done).store(lanes + done);
      } else {
        V::load(lanes + done).store(t.data + done);
      }
    }
  } else if (t.pixel_stride == 1 && count >= n) {
    // A last square overlaps the one before it, unless it would add too little.
    while (count - done > n / 8) {
      done = min(done + n, count);
      for (int c = 0; c < kCount; c += n) {
        if (c >= t.channels) {
          if constexpr (kPack) {
            for (int i = 1; i <= n; ++i) V(0).store(lanes + (done - i) * kCount + c);
          }
          continue;
        }
        S* stored = t.data + c * t.channel_stride + done - n;
        T* const square = lanes + (done - n) * kCount + c;
        V rows[n];
        RCNN_UNROLL
        for (int i = 0; i < n; ++i) {
          rows[i] = kPack ? V::load(stored) : V::load(square + i * kCount);
          if (kPack && ahead) __builtin_prefetch(stored + ahead);
          if (kPack && c + i + 1 < t.channels) stored += t.channel_stride;
        }
        transpose(rows);
        RCNN_UNROLL
        for (int i = 0; i < n; ++i) {
          if constexpr (kPack) {
            rows[i].store(square + i * kCount);
          } else if (c + i < t.channels) {
            rows[i].store(stored), stored += t.channel_stride;
          }
        }
      }
    }
  }
  for (; done < count; ++done) {
    S* stored = t.data + done * t.pixel_stride;
    if constexpr (kPack) Lanes<T, kCount>::all(0).store(lanes + done * kCount);
    RCNN_UNROLL
    for (int c = 0; c < kCount; ++c, stored += t.channel_stride) {
      if (c == t.channels) break;
      if constexpr (kPack) {
        lanes[done * kCount + c] = T(*stored);
      } else {
        *stored = S(lanes[done * kCount + c]);
      }
    }
  }
}

// Lanes beyond the tensor's channels get harmless values. What lies `ahead` elements further on
// is fetched for the next call.
template <int kCount, class T, class S>
void pack(const S* data, int64_t channel_stride, int64_t pixel_stride, int channels, int64_t count,
          T* to, int64_t ahead) {
  exchange<true, kCount>(Strided<const S>{data, channel_stride, pixel_stride, channels}, count, to,
                         ahead);
}
template <int kCount, class T, class S>
void unpack(const T* from, int64_t count, S* data, int64_t channel_stride, int64_t pixel_stride,
            int channels) {
  exchange<false, kCount>(Strided<S>{data, channel_stride, pixel_stride, channels}, count, from);
}

// These hand the fields over in registers. A copy through the stack would wait for all earlier
// stores.
template <int kCount, class T, class S>
RCNN_INLINE void pack(Strided<const S> t, int64_t count, T* to, int64_t ahead = 0) {
  pack<kCount>(t.data, t.channel_stride, t.pixel_stride, t.channels, count, to, ahead);
}
template <int kCount, class T, class S>
RCNN_INLINE void unpack(const T* from, int64_t count, Strided<S> t) {
  unpack<kCount>(from, count, t.data, t.channel_stride, t.pixel_stride, t.channels);
}

}  // namespace rcnn
