// Scratch buffers, and cheap first touches of large results.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "cpu/threads.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace rcnn {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = 2 << 20;

// Faulting in fresh memory 4 kB at a time costs more than most kernels do.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < 2 * kHugePage) return;
  const uintptr_t page = 4096, start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (start + page - 1) / page * page, end = (start + bytes) / page * page;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// For a result that threads write interleaved: they would otherwise all clear the same huge pages.
inline void touch_pages(void* data, int64_t bytes) {
  if (bytes < 2 * kHugePage) return;
  parallel_for(ceil_div(bytes, kHugePage), 1e5, [&](int64_t begin, int64_t end) {
    for (int64_t page = begin; page < end; ++page) static_cast<char*>(data)[page * kHugePage] = 0;
  });
}

inline void fill_with_zeros(void* data, int64_t bytes) {
  parallel_for(bytes, 4096, 0.06, [&](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(data) + begin, 0, end - begin);
  });
}

// A vector that leaves new elements as they are, and has huge pages when it is large.
template <class T>
struct Uninitialised : std::allocator<T> {
  template <class U>
  struct rebind {
    using other = Uninitialised<U>;
  };
  T* allocate(size_t count) {
    T* const data = std::allocator<T>::allocate(count);
    prefer_huge_pages(data, count * sizeof(T));
    return data;
  }
  void construct(T*) {}
  void construct(T* place, const T& value) { *place = value; }
};
template <class T>
using List = std::vector<T, Uninitialised<T>>;

// Uninitialised and aligned to a cache line. A whole vector can be read or written at any element.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) { reserve(count); }

  // Growing loses the contents.
  T* reserve(int64_t count) {
    if (count <= capacity_) return data_;
    const int64_t bytes = count * sizeof(T) + 2 * kCacheLine;
    memory_.reset(new char[bytes]);
    prefer_huge_pages(memory_.get(), bytes);
    const uintptr_t misalignment = reinterpret_cast<uintptr_t>(memory_.get()) % kCacheLine;
    capacity_ = count;
    return data_ = reinterpret_cast<T*>(memory_.get() + kCacheLine - misalignment);
  }

  T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  std::unique_ptr<char[]> memory_;
  T* data_ = nullptr;
  int64_t capacity_ = -1;
};

}  // namespace rcnn
