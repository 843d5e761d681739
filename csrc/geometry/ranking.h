// The one order that every selection uses: by descending score, ties by ascending index.
#pragma once

#include "geometry/number.h"

namespace rcnn {

template <class T>
struct alignas(2 * sizeof(T)) Ranked {
  using Key = Unsigned<T>;
  static constexpr Key kMagnitude = ~Key(0) >> 1;

  Key key;  // falls as the score rises
  int32_t index;

  static RCNN_INLINE Key flip(Key bits) { return bits > kMagnitude ? bits : bits ^ kMagnitude; }
  // Adding 0 makes -0 tie with 0.
  static RCNN_INLINE Ranked of(T score, int64_t index) {
    return {flip(to_bits(score + T(0))), int32_t(index)};
  }
  // Sorts after every score.
  static RCNN_INLINE Ranked none() { return {~Key(0), -1}; }

  RCNN_INLINE T score() const { return bit_cast<T>(flip(key)); }
  RCNN_INLINE bool operator<(Ranked other) const {
    return key != other.key ? key < other.key : index < other.index;
  }
};

}  // namespace rcnn
