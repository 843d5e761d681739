// The best entries of each row, in order, with no wait for the host.
//
// Blocks sort tiles in shared memory. Pairs of runs are then merged, each entry finding its own
// place by binary search. Every run is cut to the number wanted, so selecting and sorting are one
// job.
#pragma once

#include "cuda/launch.h"
#include "geometry/ranking.h"

namespace rcnn {

// [rows, runs, length]; runs are sorted, and padded with Ranked::none().
template <class T>
struct SortedRuns {
  Ranked<T>* entries;
  int64_t rows, runs, length;

  RCNN_INLINE int64_t size() const { return rows * runs * length; }
  RCNN_INLINE Ranked<T>* run(int64_t row, int64_t number = 0) const {
    return entries + (row * runs + number) * length;
  }
};

constexpr int kSortTile = 2048;

template <class T, class Source>
__global__ void __launch_bounds__(kSortTile / 2)
    sort_tiles(const __grid_constant__ Source source, const SortedRuns<T> out) {
  __shared__ Ranked<T> tile[kSortTile];
  BlockDigits digits;
  const int64_t number = digits.next(out.runs), row = digits.rest;
  const int size = 2 * blockDim.x, thread = threadIdx.x;
  bool occupied = false;
  for (int i = thread; i < size; i += blockDim.x) {
    tile[i] = source.entry(row, number * size + i);
    occupied |= tile[i].index >= 0;
  }
  if (__syncthreads_or(occupied)) {
    for (int span = 2; span <= size; span *= 2) {
      for (int distance = span / 2; distance > 0; distance /= 2) {
        const int low = 2 * thread - (thread & (distance - 1));
        const Ranked<T> a = tile[low], b = tile[low + distance];
        if ((b < a) == ((low & span) == 0)) tile[low] = b, tile[low + distance] = a;
        __syncthreads();
      }
    }
  }
  for (int i = thread; i < out.length; i += blockDim.x) out.run(row, number)[i] = tile[i];
}

template <class T>
__global__ void merge_runs(const SortedRuns<T> in, const SortedRuns<T> out) {
  const int64_t i = item() % in.length, slot = item() / in.length;
  const int64_t number = slot % (2 * out.runs), row = slot / (2 * out.runs);
  if (row >= in.rows) return;
  // An odd run out is merged with one that is all padding. Ties go to the left run.
  const Ranked<T> entry = number < in.runs ? in.run(row, number)[i] : Ranked<T>::none();
  int64_t low = 0, high = (number ^ 1) < in.runs ? in.length : 0;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    const Ranked<T> other = in.run(row, number ^ 1)[middle];
    if (number % 2 ? !(entry < other) : other < entry) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (i + low < out.length) out.run(row, number / 2)[i + low] = entry;
}

// source.entry(row, i) is called for i up to a tile beyond `count`, and gives none() for what is to
// be left out. The result has one run a row, of min(wanted, count).
template <class T, class Source>
SortedRuns<T> best_of_rows(const Source& source, int64_t rows, int64_t count, int64_t wanted,
                           Context& context) {
  const int64_t limit = min(wanted, count);
  const int tile = power_of_two_for(count, 2 * kWarp, kSortTile);
  SortedRuns<T> runs{nullptr, rows, ceil_div(count, tile), min<int64_t>(tile, limit)};
  // Padding an odd run out at most doubles what the tiles hold.
  const int64_t capacity = runs.runs > 1 ? 2 * runs.size() : runs.size();
  runs.entries = context.scratch<Ranked<T>>(runs.runs > 1 ? 2 * capacity : capacity);
  Ranked<T>* spare = runs.entries + capacity;
  launch(sort_tiles<T, Source>, rows * runs.runs, tile / 2, context, source, runs);
  while (runs.runs > 1) {
    const SortedRuns<T> merged{spare, rows, ceil_div(runs.runs, 2), min(2 * runs.length, limit)};
    launch_items(merge_runs<T>, rows * 2 * merged.runs * runs.length, context, runs, merged);
    spare = runs.entries, runs = merged;
  }
  return runs;
}

}  // namespace rcnn
