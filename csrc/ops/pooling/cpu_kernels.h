// The kernels that the forward and backward passes hand some of their cases to.
#pragma once

#include "ops/pooling/cpu_plan.h"

namespace rcnn {

// cpu_planar.cpp. For weighted sums over one upright grid; RoIs that read nothing are left out.
template <class S>
void sum_planes(const Pooling& op, const Plan<Real<S>>& plan);

// Whether that is quicker than packing the pixels first.
inline bool is_sparse(double taps, double pixels) { return taps < 0.3 * pixels; }

// cpu_resize.cpp. Likewise.
template <class S>
void resize_regions(const Pooling& op, const Plan<Real<S>>& plan);

// cpu_sensitive.cpp. Likewise.
template <class S>
void sum_sensitive(const Pooling& op, const Plan<Real<S>>& plan);

#define RCNN_INSTANTIATE_FORWARD(kernel)                             \
  template void kernel<float>(const Pooling&, const Plan<float>&);   \
  template void kernel<double>(const Pooling&, const Plan<double>&); \
  template void kernel<Float16>(const Pooling&, const Plan<float>&); \
  template void kernel<BFloat16>(const Pooling&, const Plan<float>&)

// cpu_route.cpp
void route_to_maxima(const Pooling& op);

}  // namespace rcnn
