// Sorting by score, and finding the best few of many scores.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/memory.h"
#include "cpu/shuffle.h"
#include "geometry/ranking.h"

namespace rcnn {

// Bits needed to write x.
inline int bit_width(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

// Stable, by the low `bits` bits of key_of(item). The result is in `items`; `spare` is as long.
template <class Item, class KeyOf>
void radix_sort(Item* items, Item* spare, int64_t count, int bits, KeyOf key_of) {
  constexpr int kMaxDigit = 11;
  if (bits == 0) return;
  const int passes = ceil_div(bits, clamp(bit_width(count), 4, kMaxDigit));
  const int digit = ceil_div(bits, passes);
  const uint32_t mask = (1u << digit) - 1;
  uint32_t starts[1 << kMaxDigit];
  Item *from = items, *to = spare;
  for (int shift = 0; shift < bits; shift += digit, std::swap(from, to)) {
    std::fill_n(starts, mask + 1, 0);
    for (int64_t i = 0; i < count; ++i) ++starts[key_of(from[i]) >> shift & mask];
    for (uint32_t value = 0, total = 0; value <= mask; ++value) {
      total += std::exchange(starts[value], total);
    }
    for (int64_t i = 0; i < count; ++i) to[starts[key_of(from[i]) >> shift & mask]++] = from[i];
  }
  if (from != items) std::copy_n(from, count, items);
}

// Radix-sorts by just enough leading bits to tell most keys apart, then sorts the runs that tie.
template <class T>
void sort_ranked(Ranked<T>* items, Ranked<T>* spare, int64_t count) {
  if (count <= 24) return std::sort(items, items + count);
  auto low = items[0].key, high = low;
  for (int64_t i = 0; i < count; ++i) low = min(low, items[i].key), high = max(high, items[i].key);
  if (low == high) {
    if (std::is_sorted(items, items + count)) return;
    const auto index_of = [](Ranked<T> item) { return uint32_t(item.index); };
    return radix_sort(items, spare, count, 31, index_of);
  }
  const int width = bit_width(high - low);
  const int bits = min(width, count > 1 << 17 ? 33 : 2 * clamp(bit_width(count) - 1, 6, 11));
  const auto prefix = [low, shift = width - bits](Ranked<T> item) {
    return (item.key - low) >> shift;
  };
  radix_sort(items, spare, count, bits, prefix);
  for (int64_t i = 1; i < count; ++i) {
    if (items[i - 1].key < items[i].key || items[i - 1] < items[i]) continue;
    int64_t begin = i - 1;
    while (begin > 0 && prefix(items[begin - 1]) == prefix(items[i])) --begin;
    while (i + 1 < count && prefix(items[i + 1]) == prefix(items[begin])) ++i;
    sort_ranked(items + begin, spare, i + 1 - begin);
  }
}

template <class T>
using Ranking = List<Ranked<T>>;

template <class T>
void sort_ranked(Ranking<T>& items) {
  Ranked<T> spare[1024];
  if (items.size() <= std::size(spare)) return sort_ranked(items.data(), spare, items.size());
  sort_ranked(items.data(), Buffer<Ranked<T>>(items.size()).data(), items.size());
}

// Calls visit(i) in order for each score of at least `floor`. NaN never is.
template <class T, class Visit>
RCNN_INLINE void for_each_at_least(const T* scores, int64_t count, T floor, Visit visit) {
  using V = Vec<T>;
  int64_t i = 0;
  for (; i + 32 <= count; i += 32) {
    uint32_t bits = 0;
    RCNN_UNROLL
    for (int j = 0; j < 32; j += V::kSize)
      bits |= lane_bits(V::load(scores + i + j) >= V(floor)) << j;
    for_each_bit(bits, [&](int lane) { visit(i + lane); });
  }
  for (; i < count; ++i) {
    if (scores[i] >= floor) visit(i);
  }
}

// A score that a few more than `wanted` of the scores are likely to reach, judged from a sample.
template <class T, class IndexOf>
T likely_floor(const T* scores, int64_t count, int64_t wanted, T floor, IndexOf index_of) {
  if (wanted >= count) return floor;
  const int64_t size = min<int64_t>(count / 16, 2048);
  const double expected = double(wanted) * size / count;
  const auto rank = int64_t(expected + 3 * std::sqrt(expected) + 2);
  if (2 * rank >= size) return floor;
  std::vector<T> sample;
  sample.reserve(size);
  for (int64_t i = 0; i < size; ++i) {
    // Golden-ratio steps do not fall in with the rows of a map.
    const int64_t position = uint64_t(uint32_t(i * 0x9e3779b9u)) * count >> 32;
    if (scores[position] >= floor && index_of(position) >= 0) sample.push_back(scores[position]);
  }
  if (int64_t(sample.size()) <= rank) return floor;
  std::nth_element(sample.begin(), sample.begin() + rank, sample.end(), std::greater<T>());
  return sample[rank];
}

// The best `wanted` scores of at least `floor`, in order. index_of(position) gives a score's index,
// or -1 to leave it out.
template <class T, class IndexOf>
Ranking<T> best_scores(const T* scores, int64_t count, int64_t wanted, T floor, IndexOf index_of) {
  Ranking<T> best(min(count, 2 * wanted + 1));
  int64_t size;
  for (T tried = likely_floor(scores, count, wanted, floor, index_of);; tried = floor) {
    size = 0;
    Ranked<T>* items = best.data();
    int64_t room = best.size();
    for_each_at_least(scores, count, tried, [&](int64_t position) __attribute__((always_inline)) {
      const int64_t index = index_of(position);
      if (index < 0) return;
      if (size == room) best.resize(room *= 2), items = best.data();
      items[size++] = Ranked<T>::of(scores[position], index);
    });
    if (size >= wanted || tried == floor) break;
  }
  best.resize(size);
  sort_ranked(best);
  best.resize(min<int64_t>(best.size(), wanted));
  return best;
}

}  // namespace rcnn
