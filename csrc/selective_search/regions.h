// What grouping knows of a region: its box, size, neighbours, and histograms of colour and texture.
#pragma once

#include "geometry/box.h"
#include "selective_search/image.h"
#include "selective_search/segmentation.h"

namespace rcnn::search {

constexpr int kColourBins = 25, kDirections = 8, kStrengths = 5;

// Shares of a region's pixels over up to three channels, which add up to about kWhole.
template <int kBins>
using Histogram = std::array<int16_t, (3 * kBins + 7) / 8 * 8>;
constexpr int kWhole = 32000;

struct Region {
  Box<int> box;
  int size;
  Histogram<kColourBins> colour;
  Histogram<kDirections * kStrengths> texture;
  std::vector<int32_t> neighbours;
};

// An image in one colour space, with all that its segmentations share.
struct View {
  int height, width;
  PixelGraph graph;
  std::vector<std::vector<uint8_t>> colour_bins, texture_bins;  // for each channel and pixel

  View() = default;
  explicit View(Image image);

  std::vector<Region> regions(int k) const;
};

}  // namespace rcnn::search
