// What every kernel sees of the outside world. Nothing here knows of torch.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define RCNN_INLINE __host__ __device__ __forceinline__
#define RCNN_UNROLL _Pragma("unroll")
#else
#define RCNN_INLINE inline __attribute__((always_inline))
#define RCNN_UNROLL _Pragma("GCC unroll 16")
#endif

namespace rcnn {

enum class Dtype { kFloat32, kFloat64, kFloat16, kBFloat16 };

// Of a feature pyramid, or of a spatial one.
constexpr int kMaxLevels = 16;

// One call's link to its device. Scratch memory lives until the call returns.
class Context {
 public:
  void* stream = nullptr;

  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(allocate(count * sizeof(T)));
  }

 protected:
  ~Context() = default;
  virtual void* allocate(int64_t bytes) = 0;
};

template <class T>
RCNN_INLINE constexpr T ceil_div(T a, int64_t b) {
  return static_cast<T>((a + b - 1) / b);
}

// For a loop of a few steps, which a compiler would slow down with vectors or a call of memset.
RCNN_INLINE void keep_scalar() {
#ifndef __CUDACC__
  __asm__ volatile("");
#endif
}

// Calls f with a value of the type that arithmetic on `dtype` runs in.
template <class F>
void with_real(Dtype dtype, F&& f) {
  dtype == Dtype::kFloat64 ? f(double{}) : f(float{});
}

}  // namespace rcnn
