// Work is shared as far as it can be: a colour space sorts its edges once for all scales, and a
// scale takes its histograms once for all strategies.
#include "selective_search/search.h"

#include <algorithm>
#include <random>
#include <tuple>

#include "cpu/threads.h"
#include "selective_search/grouping.h"

namespace rcnn::search {
namespace {

struct Recipe {
  std::vector<Space> spaces;
  std::vector<int> scales, strategies;
};

Recipe recipe_of(Mode mode) {
  constexpr int kShape = kTexture | kSize | kFill, kAll = kColour | kShape;
  if (mode == Mode::kSingle) return {{Space::kHsv}, {100}, {kAll}};
  if (mode == Mode::kFast)
    return {{Space::kHsv, Space::kLab}, {100, 250}, {kAll, kShape, kSize | kFill}};
  return {{Space::kHsv, Space::kLab, Space::kRgi, Space::kHue, Space::kIntensity},
          {50, 100, 150, 300},
          {kAll, kShape, kFill, kSize}};
}

struct Candidate {
  float rank;
  Box<int> box;

  auto corners() const { return std::tie(box.x1, box.y1, box.x2, box.y2); }
};

// A box's rank is its distance from the top of its hierarchy, times a random share that lets some
// small boxes in early. A box that several hierarchies find keeps its best rank.
std::vector<Candidate> rank(const std::vector<std::vector<Box<int>>>& hierarchies) {
  std::vector<Candidate> all;
  std::mt19937 random;  // the standard fixes its sequence
  for (const auto& boxes : hierarchies) {
    for (size_t i = 0; i < boxes.size(); ++i)
      all.push_back({(boxes.size() - i) * float(random() >> 8), boxes[i]});
  }
  std::sort(all.begin(), all.end(), [](const Candidate& a, const Candidate& b) {
    return a.corners() != b.corners() ? a.corners() < b.corners() : a.rank < b.rank;
  });
  const auto same = [](const Candidate& a, const Candidate& b) {
    return a.corners() == b.corners();
  };
  all.erase(std::unique(all.begin(), all.end(), same), all.end());
  std::stable_sort(all.begin(), all.end(),
                   [](const Candidate& a, const Candidate& b) { return a.rank < b.rank; });
  return all;
}

template <class Body>
void for_each_task(int64_t count, double cycles_each, Body body) {
  run_workers(count, count * cycles_each, [&](Tasks& tasks) {
    for (int64_t task; tasks.take(task);) body(task);
  });
}

}  // namespace

std::vector<Box<float>> find_boxes(const Pixels& pixels, Mode mode) {
  const Recipe recipe = recipe_of(mode);
  const Image rgb = shrink(pixels, kMostPixels);
  const double cycles = 50.0 * rgb.size();

  std::vector<View> views(recipe.spaces.size());
  for_each_task(views.size(), cycles,
                [&](int v) { views[v] = View(convert(rgb, recipe.spaces[v])); });

  const int scales = recipe.scales.size(), strategies = recipe.strategies.size();
  std::vector<std::vector<Box<int>>> hierarchies(views.size() * scales * strategies);
  for_each_task(views.size() * scales, cycles, [&](int task) {
    const auto regions = views[task / scales].regions(recipe.scales[task % scales]);
    for (int s = 0; s < strategies; ++s)
      hierarchies[task * strategies + s] = group(regions, recipe.strategies[s]);
  });

  std::vector<Box<float>> boxes;
  const auto x = [&](int i) { return float(edge_of(i, rgb.width, pixels.width)); };
  const auto y = [&](int i) { return float(edge_of(i, rgb.height, pixels.height)); };
  for (const auto& [_, box] : rank(hierarchies))
    boxes.push_back({x(box.x1), y(box.y1), x(box.x2), y(box.y2)});
  return boxes;
}

}  // namespace rcnn::search
