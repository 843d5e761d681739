// The scheduler behind cuda_runtime.h. A thread runs until it meets a barrier, so whatever is not
// ordered by one happens in the most lopsided way, in an order that the tests choose.
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim;

namespace cuda_host {
namespace {

constexpr int kWarp = 32, kMaxThreads = 1024, kStackBytes = 128 << 10;

enum class Order { kForward, kReversed, kRandom };
enum class State { kReady, kAtWarp, kAtBlock, kDone };

struct Fiber {
  void* resume[5];
  State state;
  std::unique_ptr<char[]> stack;
};

Order order = Order::kForward;
std::mt19937 generator;
Fiber fibers[kMaxThreads], scheduler;
const std::function<void()>* body;
uint32_t brought[kMaxThreads], exchanged[kMaxThreads];
int votes, any_vote;
bool misused;

// These builtins save three registers, where swapcontext makes a system call.
__attribute__((noinline, no_sanitize("address"))) void jump(Fiber& to) {
  __builtin_longjmp(to.resume, 1);
}
__attribute__((noinline, no_sanitize("address"))) void switch_from(Fiber& from, Fiber& to) {
  if (!__builtin_setjmp(from.resume)) jump(to);
}

void wait_as(State state) {
  fibers[threadIdx.x].state = state;
  switch_from(fibers[threadIdx.x], scheduler);
}

void serve() {
  for (;;) wait_as(State::kDone), (*body)();
}

__attribute__((noinline, no_sanitize("address"))) void start(unsigned thread) {
  static ucontext_t context;
  threadIdx.x = thread;
  fibers[thread].stack.reset(new char[kStackBytes]);
  getcontext(&context);
  context.uc_stack.ss_sp = fibers[thread].stack.get(), context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, serve, 0);
  if (!__builtin_setjmp(scheduler.resume)) setcontext(&context);
}

std::vector<unsigned> in_order(unsigned count) {
  std::vector<unsigned> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (order == Order::kReversed) std::reverse(numbers.begin(), numbers.end());
  if (order == Order::kRandom) std::shuffle(numbers.begin(), numbers.end(), generator);
  return numbers;
}

// Lets the threads go on if all of them are in that state.
bool release(unsigned first, unsigned count, State state) {
  const auto waits = [&](const Fiber& fiber) { return fiber.state == state; };
  if (!std::all_of(fibers + first, fibers + first + count, waits)) return false;
  for (unsigned i = first; i < first + count; ++i) fibers[i].state = State::kReady;
  return true;
}

bool run_block() {
  const unsigned threads = blockDim.x;
  const std::vector<unsigned> warps = in_order(threads / kWarp), lanes = in_order(kWarp);
  release(0, threads, State::kDone);
  do {
    any_vote = std::exchange(votes, 0);
    for (const unsigned warp : warps) {
      const unsigned first = warp * kWarp;
      do {
        std::copy_n(brought + first, kWarp, exchanged + first);
        for (const unsigned lane : lanes)
          threadIdx.x = first + lane, switch_from(scheduler, fibers[threadIdx.x]);
      } while (release(first, kWarp, State::kAtWarp));
    }
  } while (release(0, threads, State::kAtBlock));
  return std::all_of(fibers, fibers + threads,
                     [](const Fiber& f) { return f.state == State::kDone; });
}

}  // namespace

int meet_block(int vote) {
  votes |= vote != 0;
  wait_as(State::kAtBlock);
  return any_vote;
}

const uint32_t* meet_warp(uint32_t mask, uint32_t word) {
  misused |= mask != ~0u;
  brought[threadIdx.x] = word;
  wait_as(State::kAtWarp);
  return exchanged + threadIdx.x / kWarp * kWarp;
}

bool run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  static std::mutex device;
  const std::lock_guard lock(device);
  if (blocks == 0 || threads == 0 || threads > kMaxThreads || threads % kWarp) return false;
  for (unsigned thread = 0; thread < threads; ++thread) {
    if (!fibers[thread].stack || fibers[thread].state != State::kDone) start(thread);
  }
  body = &kernel, blockDim.x = threads, misused = false;
  for (const unsigned block : in_order(blocks)) {
    blockIdx.x = block;
    if (!run_block()) return false;
  }
  return !misused;
}

extern "C" __attribute__((visibility("default"))) void rcnn_ops_set_thread_order(int chosen) {
  order = Order(chosen), generator.seed(0);
}

}  // namespace cuda_host
