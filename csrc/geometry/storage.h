// The 16-bit storage types. They only convert: all arithmetic on them runs in float.
#pragma once

#include "geometry/number.h"

namespace rcnn {

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  RCNN_INLINE explicit BFloat16(float x) {
    const uint32_t wide = to_bits(x);
    bits = x != x ? 0x7fc0 : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
  }
  RCNN_INLINE explicit operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
};

struct Float16 {
  uint16_t bits;

  Float16() = default;
  RCNN_INLINE explicit Float16(float x) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    const uint32_t wide = to_bits(x) & 0x7fffffff;
    const float size = bit_cast<float>(wide);
    // Adding 0.5 rounds a subnormal to a multiple of 2^-24, which lands in the low bits.
    const uint32_t subnormal = to_bits(size + 0.5f) - to_bits(0.5f);
    const uint32_t normal = (wide - (112u << 23) + 0xfff + ((wide >> 13) & 1)) >> 13;
    const uint32_t rest = x != x ? 0x7e00 : size < 0x1p-14f ? subnormal : min(normal, 0x7c00u);
    bits = ((to_bits(x) >> 16) & 0x8000) | rest;
#endif
  }
  RCNN_INLINE explicit operator float() const {
#ifdef __CUDA_ARCH__
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
#else
    const uint32_t rest = bits & 0x7fff;
    const uint32_t rebias = rest >= 0x7c00 ? 224u << 23 : 112u << 23;
    const uint32_t wide = rest < 0x400 ? to_bits(rest * 0x1p-24f) : (rest << 13) + rebias;
    return bit_cast<float>(uint32_t(bits & 0x8000) << 16 | wide);
#endif
  }
};

// The type that sums of S are kept in.
template <class S>
using Real = std::conditional_t<std::is_same_v<S, double>, double, float>;

// Calls f with a value of the type that `dtype` is stored in.
template <class F>
void with_storage(Dtype dtype, F&& f) {
  switch (dtype) {
    case Dtype::kFloat32:
      return f(float{});
    case Dtype::kFloat64:
      return f(double{});
    case Dtype::kFloat16:
      return f(Float16{});
    case Dtype::kBFloat16:
      return f(BFloat16{});
  }
}

}  // namespace rcnn
