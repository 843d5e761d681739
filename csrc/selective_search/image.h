// Pictures as planes of bytes, and the colour spaces that the search looks at them in.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace rcnn::search {

// A caller's pixels, with any strides. A grey image has a channel stride of 0.
struct Pixels {
  const uint8_t* data;
  int64_t height, width, row_stride, column_stride, channel_stride;
};

struct Image {
  int height, width;
  std::vector<std::vector<uint8_t>> planes;

  int size() const { return height * width; }
};

enum class Space { kHsv, kLab, kRgi, kHue, kIntensity };

// Where pixel i of `count` starts, among `original` ones.
inline int64_t edge_of(int64_t i, int64_t count, int64_t original) { return i * original / count; }

// The RGB planes, averaged down to at most `most` pixels.
Image shrink(const Pixels& pixels, int most);

Image convert(const Image& rgb, Space space);

// A Gaussian blur with a sigma of 0.8.
std::vector<float> smooth(const std::vector<uint8_t>& plane, int height, int width);

}  // namespace rcnn::search
