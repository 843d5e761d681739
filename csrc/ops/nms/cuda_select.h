// The selection that NMS, proposals and detections share on a GPU. It never waits for the host, and
// its memory is linear in the boxes.
//
// Ranked boxes are taken a chunk at a time. Many blocks compare the chunk with the boxes kept so
// far and with itself; one block a row then settles it with warp ballots. Once max_output is
// reached, what is left returns at once. So that a small max_output needs only a few launches, the
// chunks that it is unlikely to reach are left to a single block a row.
#pragma once

#include "cuda/collective.h"
#include "cuda/ranking.h"
#include "ops/nms/op.h"

namespace rcnn {

constexpr int kChunk = 1024;    // candidates; a thread each when they are settled
constexpr int kOpponents = 64;  // boxes that a block holds in shared memory
constexpr int kChunkWords = kChunk / kWarp;

template <class T>
RCNN_DEVICE bool suppresses(Box<T> kept, Box<T> box, T limit) {
  return intersection(kept, box) > 0 && unguarded_iou(kept, kept.area(), box, box.area()) > limit;
}

template <class Shape, class T>
struct Greedy {
  int64_t rows, count, max_output;
  T threshold;
  Shape* boxes;           // [rows, count]
  int64_t* groups;        // [rows, count]
  uint8_t* alive;         // [rows, count]
  int32_t* kept;          // [rows, max_output]: positions
  int32_t *ends, *sizes;  // [rows]: how many candidates there are, and how many are kept
  uint32_t*
      overlaps;  // [rows, words, chunk]: a bit for each earlier box of the chunk that suppresses

  RCNN_INLINE int chunk() const {
    return min<int64_t>(ceil_div(count, kOpponents) * kOpponents, kChunk);
  }
  RCNN_DEVICE uint32_t& overlap_word(int64_t row, int word, int member) const {
    return overlaps[(row * (chunk() / kWarp) + word) * chunk() + member];
  }
  RCNN_DEVICE bool is_done(int64_t row, int64_t start) const {
    return start >= ends[row] || sizes[row] >= max_output;
  }

  // This thread's member of the chunk meets one tile of opponents. The chunk's own tiles come
  // first, then those of the kept boxes.
  RCNN_DEVICE void compare(int64_t row, int64_t start, int member, int tile) const {
    __shared__ Shape shapes[kOpponents];
    __shared__ int64_t their_groups[kOpponents];
    const bool own = tile < chunk() / kOpponents;
    const int first = own ? tile * kOpponents : tile * kOpponents - chunk();
    const int present = min<int64_t>(kOpponents, (own ? ends[row] - start : sizes[row]) - first);
    __syncthreads();
    for (int i = threadIdx.x; i < present; i += blockDim.x) {
      const int64_t at =
          row * count + (own ? start + first + i : kept[row * max_output + first + i]);
      shapes[i] = boxes[at], their_groups[i] = groups[at];
    }
    __syncthreads();
    if (start + member >= ends[row] || (own && member < first)) return;
    const int64_t at = row * count + start + member;
    const Shape box = boxes[at];
    const int64_t group = groups[at];
    uint64_t hits = 0;
    for (int i = 0, last = own ? min(present, member - first) : present; i < last; ++i) {
      if (their_groups[i] == group && (threshold < 0 || suppresses(shapes[i], box, threshold))) {
        hits |= uint64_t(1) << i;
      }
    }
    if (own) {
      overlap_word(row, first / kWarp, member) = uint32_t(hits);
      overlap_word(row, first / kWarp + 1, member) = uint32_t(hits >> kWarp);
    } else if (hits) {
      alive[at] = 0;
    }
  }

  // Warps take turns. Within one, the lanes vote until the set that survives itself stops changing.
  RCNN_DEVICE void settle(int64_t row, int64_t start) const {
    __shared__ uint32_t survivors[kChunkWords];
    const int member = threadIdx.x, warps = blockDim.x / kWarp;
    bool stays = start + member < ends[row] && alive[row * count + start + member];
    int64_t size = sizes[row], place = 0;
    uint32_t word = stays ? overlap_word(row, 0, member) : 0;
    for (int turn = 0; turn < warps; ++turn) {
      const uint32_t next = stays && turn < warp() ? overlap_word(row, turn + 1, member) : 0;
      if (turn == warp()) {
        uint32_t votes = ballot(stays), before;
        do {
          before = votes, votes = ballot(stays && !(word & before));
        } while (votes != before);
        if (lane() == 0) survivors[turn] = votes;
        place = size + count_before_lane(votes);
      }
      __syncthreads();
      stays = stays && !(word & survivors[turn]);
      size += __popc(survivors[turn]), word = next;
    }
    if (stays && place < max_output) kept[row * max_output + place] = start + member;
    if (member == 0) sizes[row] = min(size, max_output);
  }
};

template <class State>
__global__ void __launch_bounds__(kThreads) compare_chunk(const State s, int64_t start, int tiles) {
  BlockDigits digits;
  const int member = digits.next(ceil_div(s.chunk(), kThreads)) * kThreads + threadIdx.x;
  const int tile = digits.next(tiles);
  if (!s.is_done(digits.rest, start)) s.compare(digits.rest, start, member, tile);
}

template <class State>
__global__ void __launch_bounds__(kChunk) settle_chunk(const State s, int64_t start) {
  if (!s.is_done(blockIdx.x, start)) s.settle(blockIdx.x, start);
}

template <class State>
__global__ void __launch_bounds__(kChunk, 1) finish_rows(const State s, int64_t start) {
  for (const int64_t row = blockIdx.x; !s.is_done(row, start); start += kChunk) {
    const int tiles = ceil_div(kChunk + s.sizes[row], kOpponents);
    for (int tile = 0; tile < tiles; ++tile) s.compare(row, start, threadIdx.x, tile);
    s.settle(row, start);
    __syncthreads();
  }
}

template <class Problem, class State, class S>
__global__ void describe_candidates(const __grid_constant__ Problem problem, const State s,
                                    const SortedRuns<S> ranked) {
  const int64_t at = item(), row = at / s.count, i = at % s.count;
  if (row >= s.rows) return;
  const Ranked<S> entry = ranked.entries[at];
  if (i == 0) s.sizes[row] = 0;
  if (entry.index < 0) {
    if (i == 0) s.ends[row] = 0;
    return;
  }
  if (i + 1 == s.count || ranked.entries[at + 1].index < 0) s.ends[row] = i + 1;
  s.alive[at] = problem.describe(row, entry, s.boxes[at], s.groups[at]);
}

template <class Problem, class Shape, class T, class S>
__global__ void write_selection(const __grid_constant__ Problem problem, const Greedy<Shape, T> s,
                                const SortedRuns<S> ranked, int64_t width) {
  const int64_t row = item() / width, k = item() % width;
  if (row >= s.rows) return;
  if (k == 0) problem.op.counts[row] = s.sizes[row];
  if (k >= s.sizes[row]) return problem.write(item(), Ranked<S>::none(), Shape{});
  const int64_t at = row * s.count + s.kept[row * s.max_output + k];
  problem.write(item(), ranked.entries[at], s.boxes[at]);
}

// problem.describe(row, entry, box, group) fills in a candidate, or returns false to drop it.
// problem.write(output row, entry, box) gets each of the rows' max_output results, none() to pad.
template <class Shape, class T, class Problem, class S>
void select_boxes(const Problem& problem, SortedRuns<S> ranked, T threshold, int64_t max_output,
                  Context& context) {
  using State = Greedy<Shape, T>;
  State s{ranked.rows, ranked.length, min(max_output, ranked.length), threshold};
  s.boxes = context.scratch<Shape>(ranked.size());
  s.groups = context.scratch<int64_t>(ranked.size());
  s.alive = context.scratch<uint8_t>(ranked.size());
  s.kept = context.scratch<int32_t>(s.rows * s.max_output);
  s.ends = context.scratch<int32_t>(2 * s.rows), s.sizes = s.ends + s.rows;
  s.overlaps = context.scratch<uint32_t>(s.rows * s.chunk() * (s.chunk() / kWarp));
  launch_items(describe_candidates<Problem, State, S>, ranked.size(), context, problem, s, ranked);

  // The test of rotated boxes needs more registers than finish_rows has.
  constexpr bool kUpright = std::is_same_v<Shape, Box<T>>;
  const int64_t likely = kUpright ? min(s.count, 4 * s.max_output) : s.count;
  int64_t start = 0;
  for (; start < likely; start += kChunk) {
    const int tiles = ceil_div(s.chunk() + min(start, s.max_output), kOpponents);
    const int64_t blocks = s.rows * tiles * ceil_div(s.chunk(), kThreads);
    launch(compare_chunk<State>, blocks, kThreads, context, s, start, tiles);
    launch(settle_chunk<State>, s.rows, s.chunk(), context, s, start);
  }
  if constexpr (kUpright) {
    if (start < s.count) launch(finish_rows<State>, s.rows, kChunk, context, s, start);
  }
  launch_items(write_selection<Problem, Shape, T, S>, s.rows * max_output, context, problem, s,
               ranked, max_output);
}

}  // namespace rcnn
