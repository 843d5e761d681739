// Weights are rounded to a sixteenth of a grey level, so that one counting sort orders the edges.
// Equal ones stay in the order of their pixels, which keeps the union-find in the cache.
#include "selective_search/segmentation.h"

#include <cmath>
#include <utility>

namespace rcnn::search {
namespace {

constexpr int kStepsPerLevel = 16;
constexpr int kSteps = 442 * kStepsPerLevel;  // past the distance from black to white
constexpr int kLeastPixels = 50;

class Forest {
 public:
  explicit Forest(int size) : links_(size, -1) {}

  int root_of(int node) {
    if (links_[node] < 0) return node;
    int root = links_[node];
    while (links_[root] >= 0) root = links_[root];
    return links_[node] = root;
  }
  int size_of(int root) const { return -links_[root]; }
  // Returns the root that stays.
  int join(int a, int b) {
    const int kept = links_[a] <= links_[b] ? a : b, lost = a + b - kept;
    links_[kept] += std::exchange(links_[lost], kept);
    return kept;
  }

 private:
  std::vector<int32_t> links_;  // the parent, or minus a root's size
};

}  // namespace

PixelGraph::PixelGraph(const std::vector<std::vector<float>>& planes, int height, int width)
    : size_(height * width), width_(width), ends_(kSteps + 1) {
  // Edges that would leave the image get a last step of their own, which is never visited.
  std::vector<uint16_t> steps(2 * size_, kSteps);
  std::vector<float> squares(width);
  for (int y = 0; y < height; ++y) {
    for (int down = 0; down < (y + 1 < height ? 2 : 1); ++down) {
      const int count = down ? width : width - 1;
      std::fill_n(squares.data(), count, 0.0f);
      for (const auto& plane : planes) {
        const float *from = &plane[y * width], *to = from + (down ? width : 1);
        for (int x = 0; x < count; ++x) squares[x] += (from[x] - to[x]) * (from[x] - to[x]);
      }
      for (int x = 0; x < count; ++x) squares[x] = kStepsPerLevel * std::sqrt(squares[x]) + 0.5f;
      for (int x = 0; x < count; ++x) steps[2 * (y * width + x) + down] = int(squares[x]);
    }
  }
  for (const int step : steps) ++ends_[step];
  for (int step = 0, total = 0; step <= kSteps; ++step) total += std::exchange(ends_[step], total);
  edges_.resize(steps.size());
  for (int edge = 0; edge < 2 * size_; ++edge) edges_[ends_[steps[edge]]++] = edge;
}

Segmentation PixelGraph::segment(int k) const {
  Forest forest(size_);
  const float allowance = float(k) * kStepsPerLevel;
  std::vector<float> limits(size_, allowance);  // the heaviest edge that each root still accepts
  std::vector<std::pair<int32_t, int32_t>> refused;
  refused.reserve(size_);
  for (int step = 0, i = 0; step < kSteps; ++step) {
    for (const int end = ends_[step]; i < end; ++i) {
      const int pixel = edges_[i] >> 1;
      const int a = forest.root_of(pixel), b = forest.root_of(pixel + (edges_[i] & 1 ? width_ : 1));
      if (a == b) continue;
      if (step <= std::min(limits[a], limits[b])) {
        const int root = forest.join(a, b);
        limits[root] = step + allowance / forest.size_of(root);
      } else if (std::min(forest.size_of(a), forest.size_of(b)) < kLeastPixels) {
        refused.emplace_back(a, b);
      }
    }
  }
  for (const auto& [from, to] : refused) {
    const int a = forest.root_of(from), b = forest.root_of(to);
    if (a != b && std::min(forest.size_of(a), forest.size_of(b)) < kLeastPixels) forest.join(a, b);
  }

  Segmentation result{0, std::vector<int32_t>(size_, -1)};
  for (int pixel = 0; pixel < size_; ++pixel) {
    int32_t& label = result.labels[forest.root_of(pixel)];
    if (label < 0) label = result.count++;
    result.labels[pixel] = label;
  }
  return result;
}

}  // namespace rcnn::search
