// Just enough of CUDA to run the kernels on the host: a fiber for each thread, a block at a time.
// It finds wrong results, stray accesses and missing barriers. It cannot show speed, or races
// between blocks.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define __shared__ static

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};
extern dim3 threadIdx, blockIdx, blockDim;

namespace cuda_host {

// Returns false if the launch would be refused.
bool run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);
// Wait for the whole block, or warp, and return what each of its threads brought.
int meet_block(int vote);
const uint32_t* meet_warp(uint32_t mask, uint32_t word);

}  // namespace cuda_host

inline void __syncthreads() { cuda_host::meet_block(0); }
inline int __syncthreads_or(int vote) { return cuda_host::meet_block(vote); }
inline uint32_t __shfl_xor_sync(uint32_t mask, uint32_t word, int distance) {
  return cuda_host::meet_warp(mask, word)[threadIdx.x % 32 ^ distance];
}
inline uint32_t __ballot_sync(uint32_t mask, int vote) {
  const uint32_t* votes = cuda_host::meet_warp(mask, vote != 0);
  uint32_t bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}
inline int __popc(uint32_t x) { return __builtin_popcount(x); }
inline int __ffs(uint32_t x) { return __builtin_ffs(x); }
inline int __clz(uint32_t x) { return x ? __builtin_clz(x) : 32; }
template <class T>
void atomicMax(T* address, T value) {
  if (value > *address) *address = value;
}

enum cudaError_t { cudaSuccess, cudaErrorLaunchFailure };
using cudaStream_t = struct CUstream_st*;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline const char* cudaGetErrorString(cudaError_t) {
  return "a bad launch, or threads that did not all reach the same barrier";
}
inline cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t) {
  std::memset(address, value, bytes);
  return cudaSuccess;
}
template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "the limit on a kernel's parameters");
  const bool ran =
      cuda_host::run_grid(config->gridDim.x, config->blockDim.x, [&] { kernel(arguments...); });
  return ran ? cudaSuccess : cudaErrorLaunchFailure;
}
