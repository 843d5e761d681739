// Tensors as the kernels need them: checked, converted and allocated.
#pragma once

#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <sstream>
#include <stdexcept>
#include <vector>

#include "common.h"

namespace rcnn {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;

// Boxes, anchors and scores are numbered in 32 bits.
constexpr int64_t kMaxCount = (int64_t(1) << 31) - 1;

// Rows of a padded result, for each image.
constexpr int64_t kMaxPadded = 1 << 24;

// Prints as [2, 3].
struct Shape {
  Sizes sizes;
};
std::ostream& operator<<(std::ostream&, Shape);

template <class... Parts>
[[noreturn]] __attribute__((cold, noinline)) void refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());  // arrives as ValueError
}
template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) refuse(message...);
}

// Sizes that a shape may hold besides the fixed ones.
constexpr int64_t kAny = -1;
// `wanted` is printed with `letters` in place of each kAny, one character each.
void require_shape(const char* name, const Tensor&, Sizes wanted, const char* letters = "");
// [..., last], with at least `dims` dimensions.
void require_boxes(const char* name, const Tensor&, int64_t last, int64_t dims);
void require_range(const char* name, int64_t value, int64_t low, int64_t high);
void require_number(const char* name, double value);

template <class Enum>
Enum to_enum(const char* name, int64_t value, Enum last) {
  require_range(name, value, 0, int64_t(last));
  return Enum(value);
}

// float64 if any of the tensors is, else float32.
template <class... Tensors>
Dtype real_type(const Tensors&... tensors) {
  return ((tensors.scalar_type() == ScalarType::Double) || ...) ? Dtype::kFloat64 : Dtype::kFloat32;
}
ScalarType scalar_type(Dtype);
bool is_floating(const Tensor&);

Tensor cast(const Tensor&, ScalarType);
Tensor dense(const Tensor&);
// Of a vector, sharing its memory.
Tensor first_rows(const Tensor&, int64_t count);
// The last element of a vector of int64. Waits for the device.
int64_t read_last(const Tensor&);

Ints contiguous_strides(Sizes);
Ints channels_last_strides(Sizes);
// Whether the strides are these, in every dimension where they matter.
bool has_strides(const Tensor&, Sizes strides);

// One call of an op: checks that its tensors share a device, and holds all that it allocates.
class Call final : public Context {
 public:
  Call(const char* name, const Tensor& first);

  // The tensor in that type: with its own strides, until the next call of these, or contiguous.
  const Tensor& strided(const char* name, const Tensor&, ScalarType);
  const void* read(const char* name, const Tensor&, ScalarType);
  const void* read(const char* name, const Tensor& tensor, Dtype dtype) {
    return read(name, tensor, scalar_type(dtype));
  }
  const int64_t* read_integers(const char* name, const Tensor&);

  const Tensor& hold(Tensor tensor) { return held_.emplace_back(std::move(tensor)); }

  Tensor empty(Sizes, ScalarType) const;
  Tensor empty(Sizes, Sizes strides, ScalarType) const;

 private:
  void* allocate(int64_t bytes) override;
  void check_device(const char* name, const Tensor&) const;

  const char* first_name_;
  int32_t device_type_, device_index_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  std::vector<Tensor> held_;
};

template <class T = void>
T* data(const Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

// For results that no kernel has to compute, such as those of empty inputs.
template <class... Tensors>
void fill(double value, const Tensors&... tensors) {
  (torch::stable::fill_(tensors, value), ...);
}

}  // namespace rcnn
