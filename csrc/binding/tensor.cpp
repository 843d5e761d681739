#include "binding/tensor.h"

#include "binding/registry.h"
#include "cpu/memory.h"

namespace rcnn {
namespace {

// No machine has this much, and sizes below it cannot overflow.
constexpr double kMaxBytes = double(int64_t(1) << 40);

std::pair<int32_t, int32_t> device_of(const Tensor& tensor) {
  int32_t type, index;
  aoti_torch_get_device_type(tensor.get(), &type);
  aoti_torch_get_device_index(tensor.get(), &index);
  return {type, index};
}

std::string device_name(int32_t type, int32_t index) {
  if (type == aoti_torch_device_type_cpu()) return "cpu";
  return type == aoti_torch_device_type_cuda() ? "cuda:" + std::to_string(index) : "another device";
}

Tensor slice(const Tensor& vector, int64_t first, int64_t count) {
  const int64_t stride = 1;
  AtenTensorHandle handle;
  TORCH_ERROR_CODE_CHECK(
      aoti_torch__reinterpret_tensor(vector.get(), 1, &count, &stride, first, &handle));
  return Tensor(handle);
}

bool is_integral(ScalarType type) {
  switch (type) {
    case ScalarType::Bool:
    case ScalarType::Byte:
    case ScalarType::Char:
    case ScalarType::Short:
    case ScalarType::Int:
    case ScalarType::Long:
    case ScalarType::UInt16:
    case ScalarType::UInt32:
    case ScalarType::UInt64:
      return true;
    default:
      return false;
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& out, Shape shape) {
  out << "[";
  for (size_t i = 0; i < shape.sizes.size(); ++i) out << (i ? ", " : "") << shape.sizes[i];
  return out << "]";
}

void require_shape(const char* name, const Tensor& tensor, Sizes wanted, const char* letters) {
  const Sizes sizes = tensor.sizes();
  const auto fits = [](int64_t size, int64_t want) { return want == kAny || size == want; };
  if (std::equal(sizes.begin(), sizes.end(), wanted.begin(), wanted.end(), fits)) return;
  std::string text;
  for (const int64_t want : wanted) {
    text += (text.empty() ? "" : ", ") +
            (want == kAny ? std::string(1, *letters++) : std::to_string(want));
  }
  refuse(name, " must have shape [", text, "], got ", Shape{sizes});
}

void require_boxes(const char* name, const Tensor& tensor, int64_t last, int64_t dims) {
  const Sizes sizes = tensor.sizes();
  require(int64_t(sizes.size()) >= dims && sizes.back() == last, name, " must have shape [..., ",
          dims > 1 ? "N, " : "", last, "], got ", Shape{sizes});
}

void require_range(const char* name, int64_t value, int64_t low, int64_t high) {
  require(low <= value && value <= high, name, " must be from ", low, " to ", high, ", got ",
          value);
}

void require_number(const char* name, double value) {
  require(value == value, name, " must be a number, got nan");
}

ScalarType scalar_type(Dtype dtype) {
  constexpr ScalarType kTypes[] = {ScalarType::Float, ScalarType::Double, ScalarType::Half,
                                   ScalarType::BFloat16};
  return kTypes[int(dtype)];
}

bool is_floating(const Tensor& tensor) {
  const ScalarType type = tensor.scalar_type();
  return type == ScalarType::Float || type == ScalarType::Double || type == ScalarType::Half ||
         type == ScalarType::BFloat16;
}

Tensor cast(const Tensor& tensor, ScalarType type) {
  return tensor.scalar_type() == type ? tensor : torch::stable::to(tensor, type);
}

Tensor dense(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

Tensor first_rows(const Tensor& tensor, int64_t count) { return slice(tensor, 0, count); }

int64_t read_last(const Tensor& tensor) {
  const int64_t last = tensor.numel() - 1;
  if (tensor.is_cpu()) return data<int64_t>(tensor)[last];
  int64_t value;
  TORCH_ERROR_CODE_CHECK(aoti_torch_item_int64(slice(tensor, last, 1).get(), &value));
  return value;
}

Ints contiguous_strides(Sizes sizes) {
  Ints strides(sizes.size(), 1);
  for (size_t i = sizes.size(); i-- > 1;)
    strides[i - 1] = uint64_t(strides[i]) * max<int64_t>(sizes[i], 1);
  return strides;
}

Ints channels_last_strides(Sizes sizes) {
  const Ints permuted = contiguous_strides({sizes[0], sizes[2], sizes[3], sizes[1]});
  return {permuted[0], permuted[3], permuted[1], permuted[2]};
}

bool has_strides(const Tensor& tensor, Sizes strides) {
  const Sizes sizes = tensor.sizes(), own = tensor.strides();
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] > 1 && own[i] != strides[i]) return false;
  }
  return true;
}

Call::Call(const char* name, const Tensor& first) : first_name_(name) {
  std::tie(device_type_, device_index_) = device_of(first);
  if (device_type_ == aoti_torch_device_type_cpu()) return;
  guard_.emplace(device_index_);
  stream = enter_device(device_index_);
}

void Call::check_device(const char* name, const Tensor& tensor) const {
  const auto [type, index] = device_of(tensor);
  if (type != device_type_ || index != device_index_) {
    refuse(name, " must be on the same device as ", first_name_, ", ",
           device_name(device_type_, device_index_), ", got ", device_name(type, index));
  }
}

const Tensor& Call::strided(const char* name, const Tensor& tensor, ScalarType type) {
  check_device(name, tensor);
  const ScalarType own = tensor.scalar_type();
  if (own == type) return tensor;
  require(is_floating(tensor) || is_integral(own), name, " must hold real numbers, got ",
          torch::headeronly::toString(own));
  return hold(cast(tensor, type));
}

const void* Call::read(const char* name, const Tensor& tensor, ScalarType type) {
  const Tensor& typed = strided(name, tensor, type);
  return (typed.is_contiguous() ? typed : hold(dense(typed))).const_data_ptr();
}

const int64_t* Call::read_integers(const char* name, const Tensor& tensor) {
  require(!is_floating(tensor), name, " must hold integers, got ",
          torch::headeronly::toString(tensor.scalar_type()));
  return static_cast<const int64_t*>(read(name, tensor, ScalarType::Long));
}

Tensor Call::empty(Sizes sizes, ScalarType type) const {
  if (sizes.size() == 1) return empty(sizes, {1}, type);
  return empty(sizes, contiguous_strides(sizes), type);
}

Tensor Call::empty(Sizes sizes, Sizes strides, ScalarType type) const {
  const auto code = torch::stable::detail::to<int32_t>(torch::stable::detail::from(type));
  double bytes = aoti_torch_dtype_element_size(code);
  for (const int64_t size : sizes) bytes *= size;
  require(bytes <= kMaxBytes, "a result of shape ", Shape{sizes}, " is past the limit of 1 TiB");
  AtenTensorHandle handle;
  if (aoti_torch_empty_strided(sizes.size(), sizes.data(), strides.data(), code, device_type_,
                               device_index_, &handle) != AOTI_TORCH_SUCCESS) {
    std::ostringstream message;
    message << "out of memory on " << device_name(device_type_, device_index_)
            << ": cannot allocate a tensor of shape " << Shape{sizes};
    throw std::runtime_error(message.str());
  }
  Tensor tensor(handle);
  if (!guard_ && bytes >= kHugePage) prefer_huge_pages(tensor.data_ptr(), int64_t(bytes));
  return tensor;
}

void* Call::allocate(int64_t bytes) { return hold(empty({bytes}, ScalarType::Byte)).data_ptr(); }

}  // namespace rcnn
