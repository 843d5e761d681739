#include "binding/registry.h"

#include <cstring>
#include <string>
#include <utility>
#include <vector>

#ifdef _WIN32
#define RCNN_EXPORT extern "C" __declspec(dllexport)
#else
#define RCNN_EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace rcnn {
namespace {

using Library = torch::stable::detail::StableLibrary;

std::vector<std::pair<const char*, Op::Kernel>>& all_ops() {
  static std::vector<std::pair<const char*, Op::Kernel>> ops;
  return ops;
}

// Never destroyed at exit, when torch's dispatcher may be gone already.
Library* kernels = nullptr;

}  // namespace

Op::Op(const char* schema, Kernel kernel) { all_ops().emplace_back(schema, kernel); }

RCNN_EXPORT void rcnn_ops_define() {
  auto* schemas = new Library(Library::Kind::FRAGMENT, "rcnn_ops", nullptr, "rcnn_ops", 0);
  for (const auto& [schema, kernel] : all_ops()) schemas->def(schema);
}

RCNN_EXPORT void rcnn_ops_attach(const char* dispatch_key) {
  kernels = new Library(Library::Kind::IMPL, "rcnn_ops", dispatch_key, "rcnn_ops", 0);
  for (const auto& [schema, kernel] : all_ops()) {
    kernels->impl(std::string(schema, std::strchr(schema, '(')).c_str(), kernel);
  }
}

RCNN_EXPORT void rcnn_ops_detach() { delete std::exchange(kernels, nullptr); }

}  // namespace rcnn
