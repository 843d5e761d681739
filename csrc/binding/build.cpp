// rcnn_ops._build: what was built, and what this processor can run.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>
#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace {

// From the plainest to the fastest.
std::vector<std::string> cpu_isas() {
#if defined(__x86_64__)
  std::vector<std::string> isas{"baseline"};
  unsigned a, b, c, d;
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  __get_cpuid(1, &a, &b, &c, &d);
  if (!has(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_POPCNT)) return isas;
  unsigned saved;  // the registers that the operating system looks after
  __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return isas;
  if (!has(saved, 0x6) || !has(b, bit_AVX2 | bit_BMI | bit_BMI2)) return isas;
  isas.push_back("avx2");
  if (has(saved, 0xe6) &&
      has(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL)) {
    isas.push_back("avx512");
  }
  return isas;
#elif defined(__aarch64__)
  return {"neon"};
#else
  return {"baseline"};
#endif
}

}  // namespace

PYBIND11_MODULE(_build, module) {
  module.attr("version") = RCNN_OPS_VERSION;
  module.attr("cuda_architectures") = RCNN_OPS_CUDA_ARCHITECTURES;
  module.attr("library_suffix") = RCNN_OPS_LIBRARY_SUFFIX;
  module.def("cpu_isas", cpu_isas);
}
