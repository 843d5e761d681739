// Graph segmentation (Felzenszwalb and Huttenlocher 2004): the small regions that grouping starts
// from.
#pragma once

#include <cstdint>
#include <vector>

namespace rcnn::search {

struct Segmentation {
  int count;
  std::vector<int32_t> labels;  // a pixel's segment
};

// The edges from each pixel to the right and down, sorted once for all scales.
class PixelGraph {
 public:
  PixelGraph() = default;
  PixelGraph(const std::vector<std::vector<float>>& planes, int height, int width);

  // A larger k gives larger segments. None has fewer than 50 pixels, unless the image has.
  Segmentation segment(int k) const;

 private:
  int size_, width_;
  std::vector<int32_t> edges_;  // twice the pixel, plus 1 if it points down
  std::vector<int32_t> ends_;   // in edges_, of each step of weight
};

}  // namespace rcnn::search
