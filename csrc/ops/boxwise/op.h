// Functions of one box, or of one pair of boxes, applied along a list.
#pragma once

#include "geometry/coding.h"
#include "geometry/dual.h"
#include "geometry/overlap.h"

namespace rcnn {

struct Encode {
  Box<double> weights;
  template <class F>
  RCNN_INLINE Box<F> operator()(Box<F> box, Box<F> reference) const {
    return encode(box, reference, weights.as<Scalar<F>>().template as<F>());
  }
};

struct Decode {
  Box<double> weights;
  template <class F>
  RCNN_INLINE Box<F> operator()(Box<F> deltas, Box<F> reference) const {
    return decode(deltas, reference, weights.as<Scalar<F>>().template as<F>());
  }
};

struct Clip {
  double height, width;
  template <class F>
  RCNN_INLINE Box<F> operator()(Box<F> box, Box<F>) const {
    return clip(box, F(Scalar<F>(height)), F(Scalar<F>(width)));
  }
};

struct Convert {
  BoxFormat from, to;
  template <class F>
  RCNN_INLINE Box<F> operator()(Box<F> box, Box<F>) const {
    return convert(box, from, to);
  }
};

struct Area {
  BoxFormat format;
  template <class F>
  RCNN_INLINE F operator()(Box<F> box, Box<F>) const {
    return format == BoxFormat::kXyxy ? box.area() : box.x2 * box.y2;
  }
};

struct OverlapLoss {
  Measure measure;
  double eps;
  template <class F>
  RCNN_INLINE F operator()(Box<F> a, Box<F> b) const {
    return F(1) - overlap<true>(measure, a.nan_if_infinite(), b.nan_if_infinite(), Scalar<F>(eps));
  }
};

// A box or a single number.
template <class Function, class T>
using ResultOf = decltype(Function{}(Box<T>{}, Box<T>{}));

template <class Function>
struct Boxwise {
  Function function;
  Dtype dtype;
  int64_t count;
  const void *first, *second;
  // With the result's gradient given, `out` receives that of one argument instead of the result.
  const void* grad;
  bool for_second;
  void* out;

  template <class F, class Grad>
  RCNN_INLINE Box<F> gradient(Box<F> a, Box<F> b, Grad result_grad) const {
    return pull_back(function(seed(a, !for_second), seed(b, for_second)), result_grad);
  }
};

struct LargeBoxes {
  Dtype dtype;
  int64_t count;
  const void* boxes;
  double min_size;
  bool* large;
};

template <class Function>
void run(const Boxwise<Function>&, Context&);
void run(const LargeBoxes&, Context&);

#define RCNN_INSTANTIATE_BOXWISE                        \
  template void run(const Boxwise<Encode>&, Context&);  \
  template void run(const Boxwise<Decode>&, Context&);  \
  template void run(const Boxwise<Clip>&, Context&);    \
  template void run(const Boxwise<Convert>&, Context&); \
  template void run(const Boxwise<Area>&, Context&);    \
  template void run(const Boxwise<OverlapLoss>&, Context&)

}  // namespace rcnn
