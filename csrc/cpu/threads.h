// Work spread over torch's threads.
#pragma once

#include <atomic>

#include "geometry/number.h"

namespace rcnn {

// Supplied by binding/threads.cpp.
int thread_count();
void run_on_threads(int threads, void (*body)(void*), void* state);

// Waking a thread costs about this many cycles, so less work than this stays on the caller.
constexpr double kCyclesPerThread = 50000;

inline int threads_for(double cycles) {
  if (cycles < 2 * kCyclesPerThread) return 1;
  return int(min<double>(thread_count(), cycles / kCyclesPerThread));
}

// Hands out task numbers to whichever thread is free.
class Tasks {
 public:
  explicit Tasks(int64_t count) : count_(count) {}
  bool take(int64_t& task) {
    task = next_.fetch_add(1, std::memory_order_relaxed);
    return task < count_;
  }

 private:
  int64_t count_;
  std::atomic<int64_t> next_{0};
};

// Runs worker(tasks) on as many threads as `cycles` of work in all can use. A worker sets up its
// buffers once, and then takes tasks until none are left.
template <class Worker>
void run_workers(int64_t count, double cycles, Worker worker) {
  Tasks tasks(count);
  auto body = [&] { worker(tasks); };
  const int threads = int(min<int64_t>(count, threads_for(cycles)));
  run_on_threads(threads, [](void* state) { (*static_cast<decltype(body)*>(state))(); }, &body);
}

// Calls body(begin, end) on ranges that cover [0, count).
template <class Body>
void parallel_for(int64_t count, double cycles_each, Body body) {
  const int threads = threads_for(count * cycles_each);
  const int64_t size = at_least<int64_t>(ceil_div(count, threads == 1 ? 1 : 4 * threads), 1);
  run_workers(ceil_div(count, size), count * cycles_each, [&](Tasks& tasks) {
    for (int64_t task; tasks.take(task);) body(task * size, min(count, (task + 1) * size));
  });
}

// The same, with ranges that start on multiples of `block`.
template <class Body>
void parallel_for(int64_t count, int block, double cycles_each, Body body) {
  parallel_for(ceil_div(count, block), cycles_each * block,
               [&](int64_t begin, int64_t end) { body(begin * block, min(count, end * block)); });
}

}  // namespace rcnn
