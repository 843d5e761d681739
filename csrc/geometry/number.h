// The vocabulary of geometry/. Each formula is a template on a number type F, which is a float or
// a double, a vector of them (cpu/simd.h), or a number that carries derivatives (dual.h).
#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "common.h"

namespace rcnn {

template <class F, class = void>
struct ScalarOf {
  using Type = F;
};
template <class F>
struct ScalarOf<F, std::void_t<typename F::Scalar>> {
  using Type = typename F::Scalar;
};
template <class F>
using Scalar = typename ScalarOf<F>::Type;

// The integers as wide as T.
template <class T>
using Signed = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
template <class T>
using Unsigned = std::make_unsigned_t<Signed<T>>;

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

template <class To, class From>
RCNN_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

template <class F>
RCNN_INLINE F select(bool condition, F yes, F no) {
  return condition ? yes : no;
}

// Both return b if either is NaN, as the x86 instructions do.
template <class F>
RCNN_INLINE F min(F a, F b) {
  return select(a < b, a, b);
}
template <class F>
RCNN_INLINE F max(F a, F b) {
  return select(a > b, a, b);
}

// A NaN x stays NaN, and an x on the bound keeps its derivative.
template <class F>
RCNN_INLINE F at_least(F x, F low) {
  return max(low, x);
}
template <class F>
RCNN_INLINE F at_most(F x, F high) {
  return min(high, x);
}
template <class F>
RCNN_INLINE F clamp(F x, F low, F high) {
  return at_most(at_least(x, low), high);
}

template <class F>
RCNN_INLINE F magnitude(F x) {
  return max(-x, x);
}

// 0 for a finite number, else NaN. Sums of these test many numbers with one comparison.
template <class F>
RCNN_INLINE F nan_unless_finite(F x) {
  return x - x;
}

// A quotient that is 0 where the denominator is, so that empty boxes stay finite.
template <class F>
RCNN_INLINE F ratio(F numerator, F denominator) {
  return select(denominator == F(0), F(0), numerator / denominator);
}

// The same value, hidden from differentiation.
template <class F>
RCNN_INLINE F frozen(F x) {
  return x;
}

template <class T>
RCNN_INLINE Unsigned<T> to_bits(T x) {
  return bit_cast<Unsigned<T>>(x);
}

}  // namespace rcnn
