// Moving lanes about: boxes to and from one vector a coordinate, transposes and reductions.
#pragma once

#include "cpu/simd.h"

namespace rcnn {

// Lane i of the result is lane Pattern::at(i, size) of a and b laid end to end.
template <class Pattern, class T, size_t... kLanes>
RCNN_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b, std::index_sequence<kLanes...>) {
#ifdef __clang__
  return __builtin_shufflevector(a.raw, b.raw, Pattern::at(kLanes, Vec<T>::kSize)...);
#else
  using Indices = typename Vec<T>::Mask::Raw;
  return __builtin_shuffle(a.raw, b.raw, Indices{Pattern::at(kLanes, Vec<T>::kSize)...});
#endif
}
template <class Pattern, class T>
RCNN_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b) {
  return shuffle<Pattern>(a, b, std::make_index_sequence<Vec<T>::kSize>{});
}

// The even or the odd lanes.
template <int kOdd>
struct Unzip {
  static constexpr int at(int i, int) { return 2 * i + kOdd; }
};
// The lower or upper halves of each run of kRun lanes, interleaved.
template <int kUpper, int kRun>
struct Zip {
  static constexpr int at(int i, int n) {
    return i / kRun * kRun + kUpper * kRun / 2 + i % kRun / 2 + i % 2 * n;
  }
};
// The even or the odd runs of kRun lanes, interleaved.
template <int kOdd, int kRun>
struct Alternate {
  static constexpr int at(int i, int n) {
    return i / (2 * kRun) * 2 * kRun + kOdd * kRun + i % kRun + i / kRun % 2 * n;
  }
};

// Up to a vector of boxes; missing ones load as empty.
template <class T>
RCNN_INLINE Box<Vec<T>> load_lanes(const Box<T>* boxes, int64_t count) {
  constexpr int n = Vec<T>::kSize;
  const T* from = reinterpret_cast<const T*>(boxes);
  Vec<T> v[4];
  RCNN_UNROLL
  for (int i = 0; i < 4; ++i) v[i] = Vec<T>::load(from + i * n, 4 * count - i * n);
  const Vec<T> x[2] = {shuffle<Unzip<0>>(v[0], v[1]), shuffle<Unzip<0>>(v[2], v[3])};
  const Vec<T> y[2] = {shuffle<Unzip<1>>(v[0], v[1]), shuffle<Unzip<1>>(v[2], v[3])};
  return {shuffle<Unzip<0>>(x[0], x[1]), shuffle<Unzip<0>>(y[0], y[1]),
          shuffle<Unzip<1>>(x[0], x[1]), shuffle<Unzip<1>>(y[0], y[1])};
}
template <class T>
RCNN_INLINE void store_lanes(Box<Vec<T>> box, Box<T>* boxes, int64_t count) {
  constexpr int n = Vec<T>::kSize;
  T* to = reinterpret_cast<T*>(boxes);
  const Vec<T> x[2] = {shuffle<Zip<0, n>>(box.x1, box.x2), shuffle<Zip<1, n>>(box.x1, box.x2)};
  const Vec<T> y[2] = {shuffle<Zip<0, n>>(box.y1, box.y2), shuffle<Zip<1, n>>(box.y1, box.y2)};
  RCNN_UNROLL
  for (int i = 0; i < 2; ++i) {
    shuffle<Zip<0, n>>(x[i], y[i]).store(to + 2 * i * n, 4 * count - 2 * i * n);
    shuffle<Zip<1, n>>(x[i], y[i]).store(to + (2 * i + 1) * n, 4 * count - (2 * i + 1) * n);
  }
}

// The same for plain numbers, so that a loop can serve results of either kind.
template <class T>
RCNN_INLINE Vec<T> load_lanes(const T* values, int64_t count) {
  return Vec<T>::load(values, count);
}
template <class T>
RCNN_INLINE void store_lanes(Vec<T> value, T* values, int64_t count) {
  value.store(values, count);
}

// A square of vectors, in place: first within 16-byte runs, where shuffles are cheapest.
template <class T, int kDistance = 8 / sizeof(T), bool kWithinRuns = true>
RCNN_INLINE void transpose(Vec<T>* rows) {
  constexpr int n = Vec<T>::kSize, kRun = 16 / sizeof(T);
  using Low = std::conditional_t<kWithinRuns, Zip<0, kRun>, Alternate<0, kDistance>>;
  using High = std::conditional_t<kWithinRuns, Zip<1, kRun>, Alternate<1, kDistance>>;
  if constexpr (kDistance < n) {
    RCNN_UNROLL
    for (int i = 0; i < n; ++i) {
      if (i & kDistance) continue;
      const Vec<T> a = rows[i], b = rows[i + kDistance];
      rows[i] = shuffle<Low>(a, b), rows[i + kDistance] = shuffle<High>(a, b);
    }
    if constexpr (!kWithinRuns) {
      transpose<T, 2 * kDistance, false>(rows);
    } else if constexpr (kDistance > 1) {
      transpose<T, kDistance / 2, true>(rows);
    } else {
      transpose<T, kRun, false>(rows);
    }
  }
}

template <int kDistance = 1, class T, class Combine>
RCNN_INLINE T reduce(Vec<T> v, Combine combine) {
  if constexpr (kDistance == Vec<T>::kSize) {
    return v[0];
  } else {
    return reduce<2 * kDistance>(combine(v, shuffle<Alternate<1, kDistance>>(v, v)), combine);
  }
}
template <class T>
RCNN_INLINE T reduce_sum(Vec<T> v) {
  return reduce(v, [](Vec<T> a, Vec<T> b) { return a + b; });
}
template <class T>
RCNN_INLINE T reduce_max(Vec<T> v) {
  return reduce(v, [](Vec<T> a, Vec<T> b) { return max(a, b); });
}
template <class T>
RCNN_INLINE T reduce_min(Vec<T> v) {
  return reduce(v, [](Vec<T> a, Vec<T> b) { return min(a, b); });
}

}  // namespace rcnn
