// exp, log, atan, sin and cos from plain arithmetic. The system's versions differ between host and
// device in the last bit, which is enough to make NMS keep other boxes; these also vectorise.
#pragma once

#include "geometry/number.h"

namespace rcnn {

constexpr double kPi = 3.14159265358979323846;

namespace series {

constexpr double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
constexpr double exp(int i) { return 1 / factorial(i); }
constexpr double atanh(int i) { return 1.0 / (2 * i + 1); }
constexpr double sinh(int i) { return 1 / factorial(2 * i + 1); }
constexpr double cosh(int i) { return 1 / factorial(2 * i); }

// The sum of coefficient(i) * x^i, to as many terms as the precision of F needs.
template <double coefficient(int), int kFloatTerms, int kDoubleTerms, int kTerm = 0, class F>
RCNN_INLINE F sum(F x) {
  constexpr auto value = Scalar<F>(coefficient(kTerm));
  if constexpr (kTerm + 1 == (sizeof(value) == 4 ? kFloatTerms : kDoubleTerms)) {
    return F(value);
  } else {
    return sum<coefficient, kFloatTerms, kDoubleTerms, kTerm + 1>(x) * x + F(value);
  }
}

}  // namespace series

template <class T>
struct Format {
  static constexpr int kFraction = std::numeric_limits<T>::digits - 1;
  static constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  // From here up, the last bit is worth 1: adding this rounds, and leaves an integer in the bits.
  static constexpr T kIntegers = T(Unsigned<T>(1) << kFraction);
  // log 2 in two parts, the first so short that its multiples are exact.
  static constexpr T kLog2High = T(0.693359375);
  static constexpr T kLog2Low = T(-2.121944400546905827678785e-4);
};

// Gives 0 below the normal numbers, and saturates just under the largest.
template <class F>
RCNN_INLINE F exp(F x) {
  using T = Scalar<F>;
  using K = Format<T>;
  const F limit = F(T((K::kBias - 1) * 0.693));
  const F bounded = clamp(x, -limit, limit);
  const F shift = F(T(1.5) * K::kIntegers + K::kBias);
  const F shifted = bounded * F(T(1.44269504088896340736)) + shift;
  const F power = shifted - shift;
  const F rest = bounded - power * F(K::kLog2High) - power * F(K::kLog2Low);
  const F scale = bit_cast<F>(to_bits(shifted) << K::kFraction);
  return select(x < -limit, F(0), series::sum<series::exp, 8, 14>(rest) * scale);
}

// For positive x.
template <class F>
RCNN_INLINE F log(F x) {
  using T = Scalar<F>;
  using K = Format<T>;
  // x = 2^power * fraction, with the fraction between sqrt(1/2) and sqrt(2).
  const auto one = to_bits(F(1));
  const auto biased = (to_bits(x) + one - to_bits(F(T(0.70710678118654752440)))) >> K::kFraction;
  const F fraction = bit_cast<F>(to_bits(x) + one - (biased << K::kFraction));
  const F power = bit_cast<F>(to_bits(F(K::kIntegers)) + biased) - F(K::kIntegers + K::kBias);
  const F z = (fraction - F(1)) / (fraction + F(1));
  const F rest = F(2) * z * series::sum<series::atanh, 5, 11>(z * z);
  return select(x < F(kInfinity<T>), power * F(K::kLog2High) + (rest + power * F(K::kLog2Low)), x);
}

// atan(rise / run), and 0 where both are 0.
template <class F>
RCNN_INLINE F slope_angle(F rise, F run) {
  using T = Scalar<F>;
  const F a = magnitude(rise), b = magnitude(run);
  const F low = min(a, b), high = max(a, b);
  const auto upper = low > high * F(T(0.41421356237309504880));
  const F z = ratio(select(upper, low - high, low), select(upper, low + high, high));
  F angle = select(upper, F(T(kPi / 4)), F(0)) + z * series::sum<series::atanh, 9, 20>(-(z * z));
  angle = select(a > b, F(T(kPi / 2)) - angle, angle);
  angle = select(rise < F(0), -angle, angle);
  return select(run < F(0), -angle, angle);
}

template <class F>
RCNN_INLINE F sigmoid(F x) {
  const F tail = rcnn::exp(-magnitude(x));
  return select(x < F(0), tail, F(1)) / (F(1) + tail);
}

struct Rotation {
  double cos, sin;
};

// Exact at the multiples of 90.
RCNN_INLINE Rotation rotation_by_degrees(double degrees) {
  const double turn = ::fmod(degrees, 360.0);
  const double quarters = ::rint(turn / 90);
  const double x = (turn - 90 * quarters) * (kPi / 180);
  const double cos = series::sum<series::cosh, 0, 10>(-(x * x));
  const double sin = x * series::sum<series::sinh, 0, 9>(-(x * x));
  const int quarter = quarters == quarters ? int(quarters) & 3 : 0;
  const double sign = quarter & 2 ? -1 : 1;
  return quarter & 1 ? Rotation{-sign * sin, sign * cos} : Rotation{sign * cos, sign * sin};
}

}  // namespace rcnn
