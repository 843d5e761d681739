// A pixel counts once a channel for texture, by the direction and strength of its gradient. That
// is an eighth of the work of a histogram for each direction.
#include "selective_search/regions.h"

#include <algorithm>
#include <utility>

namespace rcnn::search {
namespace {

std::vector<uint8_t> bin_gradients(const std::vector<float>& plane, int height, int width) {
  std::vector<uint8_t> bins(plane.size());
  for (int y = 0; y < height; ++y) {
    const float* const row = &plane[y * width];
    const float *above = y > 0 ? row - width : row, *below = y + 1 < height ? row + width : row;
    uint8_t* const out = &bins[y * width];
    for (int x = 1; x + 1 < width; ++x) {
      const float dx = row[x + 1] - row[x - 1], dy = below[x] - above[x];
      const float across = std::abs(dx), down = std::abs(dy), sum = across + down;
      const int direction = 4 * (dx < 0) + 2 * (dy < 0) + (across < down);
      out[x] = kDirections * ((sum > 2) + (sum > 6) + (sum > 16) + (sum > 40)) + direction;
    }
  }
  return bins;
}

template <size_t kSize>
void fill_histograms(std::vector<Region>& regions, std::array<int16_t, kSize> Region::* histogram,
                     const std::vector<int32_t>& labels,
                     const std::vector<std::vector<uint8_t>>& planes, int bins) {
  std::vector<int32_t> counts(regions.size() * kSize);
  const auto count = [&](auto channels) {
    for (size_t pixel = 0; pixel < labels.size(); ++pixel) {
      int32_t* const own = &counts[labels[pixel] * kSize];
      for (int c = 0; c < channels; ++c) ++own[c * bins + planes[c][pixel]];
    }
  };
  planes.size() == 3 ? count(std::integral_constant<int, 3>{}) : count(int(planes.size()));
  for (size_t r = 0; r < regions.size(); ++r) {
    const float scale = float(kWhole) / (regions[r].size * planes.size());
    for (size_t i = 0; i < kSize; ++i) (regions[r].*histogram)[i] = counts[r * kSize + i] * scale;
  }
}

}  // namespace

View::View(Image image) : height(image.height), width(image.width) {
  std::vector<std::vector<float>> smoothed;
  for (auto& plane : image.planes) {
    texture_bins.push_back(
        bin_gradients(smoothed.emplace_back(smooth(plane, height, width)), height, width));
    for (uint8_t& value : plane) value = value * kColourBins >> 8;
  }
  colour_bins = std::move(image.planes);
  graph = PixelGraph(smoothed, height, width);
}

std::vector<Region> View::regions(int k) const {
  const auto [count, labels] = graph.segment(k);
  std::vector<Region> regions(count, {{width, height, 0, 0}});
  const auto link = [&](int a, int b) {
    auto& known = regions[a].neighbours;
    if (a == b || (!known.empty() && known.back() == b)) return;
    known.push_back(b), regions[b].neighbours.push_back(a);
  };
  for (int y = 0; y < height; ++y) {
    const int32_t *row = &labels[y * width], *below = y + 1 < height ? row + width : row;
    // A run of pixels at a time, in which neither row changes.
    for (int x = 0, end = 0; x < width; x = end) {
      while (end < width && row[end] == row[x] && below[end] == below[x]) ++end;
      Region& region = regions[row[x]];
      region.box = hull(region.box, Box<int>{x, y, end, y + 1}), region.size += end - x;
      link(row[x], below[x]);
      if (end < width) link(row[x], row[end]);
    }
  }
  std::vector<int32_t> seen_by(count, -1);
  for (int r = 0; r < count; ++r) {
    auto& list = regions[r].neighbours;
    const auto repeats = [&](int other) { return std::exchange(seen_by[other], r) == r; };
    list.erase(std::remove_if(list.begin(), list.end(), repeats), list.end());
  }
  fill_histograms(regions, &Region::colour, labels, colour_bins, kColourBins);
  fill_histograms(regions, &Region::texture, labels, texture_bins, kDirections * kStrengths);
  return regions;
}

}  // namespace rcnn::search
