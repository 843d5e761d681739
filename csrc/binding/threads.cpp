#include "cpu/threads.h"

#include <torch/csrc/stable/ops.h>

#include <exception>

namespace rcnn {
namespace {

// Work that is already spread over the threads is not spread again.
thread_local bool inside_worker = false;

}  // namespace

int thread_count() { return inside_worker ? 1 : torch::stable::get_num_threads(); }

void run_on_threads(int threads, void (*body)(void*), void* state) {
  if (threads <= 1) return body(state);
  // An exception that crossed torch's C interface would lose its type and its text.
  std::exception_ptr failure;
  std::atomic<bool> failed{false};
  torch::stable::parallel_for(0, threads, 1, [&](int64_t, int64_t) {
    inside_worker = true;
    try {
      body(state);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    inside_worker = false;
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace rcnn
