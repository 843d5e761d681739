// A number that carries its derivatives by one box's four coordinates. Running a formula on these
// gives its backward pass, so no derivative of box arithmetic is written by hand.
#pragma once

#include "geometry/box.h"
#include "geometry/elementary.h"

namespace rcnn {

template <class F>
struct Dual {
  using Scalar = rcnn::Scalar<F>;
  F value;
  Box<F> slope;

  RCNN_INLINE Dual(F value, Box<F> slope) : value(value), slope(slope) {}
  RCNN_INLINE explicit Dual(Scalar constant) : value(constant), slope{F(0), F(0), F(0), F(0)} {}

  friend RCNN_INLINE Dual operator+(Dual a, Dual b) {
    return {a.value + b.value, a.slope + b.slope};
  }
  friend RCNN_INLINE Dual operator-(Dual a, Dual b) {
    return {a.value - b.value, a.slope - b.slope};
  }
  friend RCNN_INLINE Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, a.slope * b.value + b.slope * a.value};
  }
  friend RCNN_INLINE Dual operator/(Dual a, Dual b) {
    const F quotient = a.value / b.value;
    return {quotient, (a.slope - b.slope * quotient) * (F(1) / b.value)};
  }
  friend RCNN_INLINE auto operator>(Dual a, Dual b) { return a.value > b.value; }
  friend RCNN_INLINE auto operator==(Dual a, Dual b) { return a.value == b.value; }

  friend RCNN_INLINE Dual select(decltype(F(0) > F(0)) condition, Dual yes, Dual no) {
    return {select(condition, yes.value, no.value), select_box(condition, yes.slope, no.slope)};
  }
  friend RCNN_INLINE Dual at_least(Dual x, Dual low) { return select(low > x, low, x); }
  friend RCNN_INLINE Dual at_most(Dual x, Dual high) { return select(x > high, high, x); }
  // A tie shares the derivative, as in torch.maximum: identical boxes then get none.
  friend RCNN_INLINE Dual max(Dual a, Dual b) { return blend(max(a.value, b.value), a > b, a, b); }
  friend RCNN_INLINE Dual min(Dual a, Dual b) { return blend(min(a.value, b.value), b > a, a, b); }
  friend RCNN_INLINE Dual frozen(Dual x) { return {x.value, Dual(0).slope}; }

  friend RCNN_INLINE Dual exp(Dual x) {
    const F value = rcnn::exp(x.value);
    return {value, x.slope * value};
  }
  friend RCNN_INLINE Dual log(Dual x) { return {rcnn::log(x.value), x.slope * (F(1) / x.value)}; }
  friend RCNN_INLINE Dual slope_angle(Dual rise, Dual run) {
    const F scale = ratio(F(1), rise.value * rise.value + run.value * run.value);
    return {slope_angle(rise.value, run.value),
            (rise.slope * run.value - run.slope * rise.value) * scale};
  }

 private:
  template <class Mask>
  static RCNN_INLINE Dual blend(F value, Mask a_wins, Dual a, Dual b) {
    const F share = select(a_wins, F(1), select(a == b, F(0.5), F(0)));
    return {value, a.slope * share + b.slope * (F(1) - share)};
  }
};

// The box as the variable of differentiation, or as a constant.
template <class F>
RCNN_INLINE Box<Dual<F>> seed(Box<F> box, bool variable) {
  const F one = F(variable ? 1 : 0), zero = F(0);
  return {{box.x1, {one, zero, zero, zero}},
          {box.y1, {zero, one, zero, zero}},
          {box.x2, {zero, zero, one, zero}},
          {box.y2, {zero, zero, zero, one}}};
}

// The gradient of the seeded box, given that of a result.
template <class F>
RCNN_INLINE Box<F> pull_back(Dual<F> result, F grad) {
  return result.slope * grad;
}
template <class F>
RCNN_INLINE Box<F> pull_back(Box<Dual<F>> result, Box<F> grad) {
  return result.x1.slope * grad.x1 + result.y1.slope * grad.y1 + result.x2.slope * grad.x2 +
         result.y2.slope * grad.y2;
}

}  // namespace rcnn
