// Writing a large result past the cache. An ordinary store first reads the line that it fills,
// which for a result that is written out of order takes as long as computing it.
#pragma once

#include "cpu/memory.h"
#include "cpu/simd.h"

namespace rcnn {

// A smaller result is better left in the cache, for whoever reads it next.
inline bool worth_streaming([[maybe_unused]] int64_t bytes) {
#ifdef RCNN_X86
  return bytes >= 12 << 20;
#else
  return false;
#endif
}

// A memcpy. Its thread has to call finish_streaming before another reads the result.
RCNN_INLINE void stream(void* to, const void* from, int64_t bytes) {
  auto* out = static_cast<char*>(to);
  auto* in = static_cast<const char*>(from);
#ifdef RCNN_X86
  if (const int64_t head = min<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLine, bytes)) {
    memcpy(out, in, head);
    out += head, in += head, bytes -= head;
  }
  for (; bytes >= kCacheLine; out += kCacheLine, in += kCacheLine, bytes -= kCacheLine) {
    RCNN_UNROLL
    for (int i = 0; i < kCacheLine; i += RCNN_VECTOR_BYTES) {
      const auto part = Vec<float>::load(reinterpret_cast<const float*>(in + i));
      RCNN_X86(stream_ps)(reinterpret_cast<float*>(out + i), part.raw);
    }
  }
#endif
  if (bytes) memcpy(out, in, bytes);
}

inline void finish_streaming() {
#ifdef RCNN_X86
  _mm_sfence();
#endif
}

}  // namespace rcnn
