// The one file that is compiled differently for the CUDA library.
#include "binding/registry.h"

#ifdef USE_CUDA
#include <cuda_runtime_api.h>
#endif

namespace rcnn {

void* enter_device([[maybe_unused]] int32_t index) {
  void* stream = nullptr;
#ifdef USE_CUDA
  // This library has its own copy of the runtime, which torch's device guard does not reach.
  if (const cudaError_t status = cudaSetDevice(index); status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
  }
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(index, &stream));
#endif
  return stream;
}

}  // namespace rcnn
