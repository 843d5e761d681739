// Launches on the call's stream. Grids have one dimension, whose limit is the only large one.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "geometry/number.h"

#define RCNN_DEVICE __device__ __forceinline__

namespace rcnn {

constexpr int kWarp = 32;
constexpr int kThreads = 256;  // of a block, unless a kernel says otherwise

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, Context& context,
            const Arguments&... arguments) {
  if (blocks == 0) return;
  if (blocks > std::numeric_limits<int32_t>::max()) {
    throw std::invalid_argument("the input is too large for one CUDA launch");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(threads);
  config.stream = static_cast<cudaStream_t>(context.stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// A thread for each of `count` items, numbered by item().
template <class Kernel, class... Arguments>
void launch_items(Kernel kernel, int64_t count, Context& context, const Arguments&... arguments) {
  launch(kernel, ceil_div(count, kThreads), kThreads, context, arguments...);
}
RCNN_DEVICE int64_t item() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// The least power of two from `low` up that holds `count`, or `high`.
inline int power_of_two_for(int64_t count, int low, int high) {
  while (low < count && low < high) low *= 2;
  return low;
}

// Peels mixed-radix digits off a block's number, fastest first.
struct BlockDigits {
  uint32_t rest;

  RCNN_DEVICE BlockDigits() : rest(blockIdx.x) {}
  RCNN_DEVICE uint32_t next(uint32_t radix) {
    const uint32_t digit = rest % radix;
    rest /= radix;
    return digit;
  }
};

}  // namespace rcnn
