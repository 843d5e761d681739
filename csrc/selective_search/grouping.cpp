// A merger's histograms are the weighted means of its parts', so no pixel is read again. Pairs wait
// in a heap. One whose older part has merged since is replaced when it comes up.
#include "selective_search/grouping.h"

#include <numeric>
#include <queue>
#include <utility>

namespace rcnn::search {
namespace {

template <class Bins>
float shared_share(const Bins& a, const Bins& b) {
  int16_t total = 0;
  for (size_t i = 0; i < a.size(); ++i) total += min(a[i], b[i]);
  return total * (1.0f / kWhole);
}

float similarity(const Region& a, const Region& b, int cues, float per_pixel) {
  float sum = 0;
  if (cues & kColour) sum += shared_share(a.colour, b.colour);
  if (cues & kTexture) sum += shared_share(a.texture, b.texture);
  if (cues & kSize) sum += 1 - (a.size + b.size) * per_pixel;
  if (cues & kFill) sum += 1 - (hull(a.box, b.box).area() - a.size - b.size) * per_pixel;
  return sum;
}

Region merged(const Region& a, const Region& b) {
  Region both{hull(a.box, b.box), a.size + b.size};
  const float share = float(a.size) / both.size;
  const auto mix = [share](const auto& from_a, const auto& from_b, auto& to) {
    for (size_t i = 0; i < to.size(); ++i) to[i] = from_b[i] + share * (from_a[i] - from_b[i]);
  };
  mix(a.colour, b.colour, both.colour), mix(a.texture, b.texture, both.texture);
  return both;
}

struct Pair {
  float similarity;
  int32_t a, b;

  // A total order, so that every standard library merges the same pair.
  bool operator<(const Pair& other) const {
    if (similarity != other.similarity) return similarity < other.similarity;
    return a != other.a ? a > other.a : b > other.b;
  }
};

}  // namespace

std::vector<Box<int>> group(std::vector<Region> regions, int cues) {
  const int first_count = regions.size(), count = 2 * first_count - 1;
  regions.reserve(count);
  int pixels = 0;
  for (const Region& region : regions) pixels += region.size;

  // Each region offers only its best pair with an older one, so the heap has an entry a region.
  std::vector<int32_t> merged_into(count), seen_by(count, -1);
  std::iota(merged_into.begin(), merged_into.end(), 0);
  std::priority_queue<Pair> pairs;
  const auto offer = [&](int a) {
    Pair best{-kInfinity<float>, a, -1};
    for (const int b : regions[a].neighbours) {
      if (b > a || merged_into[b] != b) continue;
      best = std::max(best, Pair{similarity(regions[a], regions[b], cues, 1.0f / pixels), a, b});
    }
    if (best.b >= 0) pairs.push(best);
  };
  for (int a = 0; a < first_count; ++a) offer(a);

  while (!pairs.empty()) {
    const Pair pair = pairs.top();
    pairs.pop();
    if (merged_into[pair.a] != pair.a) continue;
    if (merged_into[pair.b] != pair.b) {
      offer(pair.a);
      continue;
    }
    const int id = merged_into[pair.a] = merged_into[pair.b] = regions.size();
    Region& both = regions.emplace_back(merged(regions[pair.a], regions[pair.b]));
    seen_by[id] = id;
    for (const int part : {pair.a, pair.b}) {
      for (int other : std::exchange(regions[part].neighbours, {})) {
        while (merged_into[other] != other) {
          merged_into[other] = merged_into[merged_into[other]];
          other = merged_into[other];
        }
        if (std::exchange(seen_by[other], id) != id) both.neighbours.push_back(other);
      }
    }
    offer(id);
  }

  std::vector<Box<int>> boxes;
  for (const Region& region : regions) boxes.push_back(region.box);
  return boxes;
}

}  // namespace rcnn::search
