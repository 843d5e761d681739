// The same bind.cpp objects are linked into every backend library: one for each instruction set,
// and one for CUDA. A library registers nothing until Python attaches it (rcnn_ops/_backend.py).
#pragma once

#include <torch/csrc/stable/library.h>

namespace rcnn {

struct Op {
  using Kernel = void (*)(StableIValue*, uint64_t, uint64_t);
  Op(const char* schema, Kernel kernel);
};

#define RCNN_OP(function, signature) \
  const Op function##_op(#function signature, TORCH_BOX(&function))

// Makes the device current for the kernels, and returns torch's current stream on it.
void* enter_device(int32_t index);

}  // namespace rcnn
