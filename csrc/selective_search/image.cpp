#include "selective_search/image.h"

#include <algorithm>
#include <cmath>

#include "cpu/threads.h"

namespace rcnn::search {
namespace {

using Colour = std::array<float, 3>;  // each from 0 to 255

RCNN_INLINE float intensity(float r, float g, float b) {
  return 0.299f * r + 0.587f * g + 0.114f * b;
}

// Hue ends at 180, since it is noisy in dull colours.
RCNN_INLINE Colour to_hsv(float r, float g, float b) {
  const float value = max(r, max(g, b)), range = value - min(r, min(g, b));
  const float turn = value == r ? g - b : value == g ? b - r + 2 * range : r - g + 4 * range;
  const float sixths = turn / max(range, 1.0f);
  return {(sixths < 0 ? sixths + 6 : sixths) * 30, 255 * range / max(value, 1.0f), value};
}

// CIE L*a*b* of sRGB, with the gamma and the cube root from tables.
class Lab {
 public:
  Lab() {
    for (int i = 0; i < 256; ++i) {
      const double v = i / 255.0;
      linear_[i] = kSteps * (v <= 0.04045 ? v / 12.92 : std::pow((v + 0.055) / 1.055, 2.4));
    }
    for (int i = 0; i <= kSteps; ++i) {
      const double t = double(i) / kSteps;
      root_[i] = t > 0.008856 ? std::cbrt(t) : 7.787 * t + 16.0 / 116;
    }
  }

  RCNN_INLINE Colour operator()(int red, int green, int blue) const {
    const float r = linear_[red], g = linear_[green], b = linear_[blue];
    const float x = root_[int(0.4339f * r + 0.3762f * g + 0.1899f * b + 0.5f)];
    const float y = root_[int(0.2126f * r + 0.7152f * g + 0.0722f * b + 0.5f)];
    const float z = root_[int(0.0177f * r + 0.1095f * g + 0.8728f * b + 0.5f)];
    return {2.55f * (116 * y - 16), 500 * (x - y) + 128, 200 * (y - z) + 128};
  }

 private:
  static constexpr int kSteps = 4095;
  float linear_[256], root_[kSteps + 1];
};

template <int kPlanes, class Convert>
Image map_colours(const Image& rgb, Convert convert) {
  const int size = rgb.size();
  Image image{rgb.height, rgb.width, {kPlanes, std::vector<uint8_t>(size)}};
  const uint8_t *r = rgb.planes[0].data(), *g = rgb.planes[1].data(), *b = rgb.planes[2].data();
  uint8_t* planes[kPlanes];
  for (int c = 0; c < kPlanes; ++c) planes[c] = image.planes[c].data();
  for (int i = 0; i < size; ++i) {
    const Colour colour = convert(r[i], g[i], b[i]);
    for (int c = 0; c < kPlanes; ++c) planes[c][i] = uint8_t(int(colour[c] + 0.5f));
  }
  return image;
}

}  // namespace

Image shrink(const Pixels& pixels, int most) {
  const double scale = min(std::sqrt(double(most) / pixels.height / pixels.width), 1.0);
  const int height = clamp<int64_t>(pixels.height * scale, 1, most);
  const int width = clamp<int64_t>(pixels.width * scale, 1, most / height);
  Image image{height, width, {3, std::vector<uint8_t>(height * width)}};
  std::vector<int64_t> edges(width + 1);
  for (int x = 0; x <= width; ++x) edges[x] = edge_of(x, width, pixels.width);
  parallel_for(height, 4.0 * pixels.height * pixels.width / height,
               [&](int64_t begin, int64_t end) {
                 const Pixels from = pixels;  // a copy that the stores cannot alias
                 for (int64_t y = begin; y < end; ++y) {
                   const int64_t top = edge_of(y, height, from.height),
                                 bottom = edge_of(y + 1, height, from.height);
                   for (int x = 0; x < width; ++x) {
                     uint32_t sums[3] = {};
                     for (int64_t row = top; row < bottom; ++row) {
                       for (int64_t column = edges[x]; column < edges[x + 1]; ++column) {
                         const uint8_t* pixel =
                             from.data + row * from.row_stride + column * from.column_stride;
                         for (int c = 0; c < 3; ++c) sums[c] += pixel[c * from.channel_stride];
                         keep_scalar();
                       }
                     }
                     const float share = 1.0f / ((bottom - top) * (edges[x + 1] - edges[x]));
                     for (int c = 0; c < 3; ++c)
                       image.planes[c][y * width + x] = uint8_t(sums[c] * share + 0.5f);
                   }
                 }
               });
  return image;
}

Image convert(const Image& rgb, Space space) {
  static const Lab lab;
  const auto hsv = [](float r, float g, float b) { return to_hsv(r, g, b); };
  switch (space) {
    case Space::kHsv:
      return map_colours<3>(rgb, hsv);
    case Space::kHue:
      return map_colours<1>(rgb, hsv);
    case Space::kLab:
      return map_colours<3>(rgb, [](int r, int g, int b) { return lab(r, g, b); });
    case Space::kRgi:
      return map_colours<3>(rgb, [](float r, float g, float b) {
        const float scale = 255 / max(r + g + b, 1.0f);
        return Colour{r * scale, g * scale, intensity(r, g, b)};
      });
    default:
      return map_colours<1>(rgb,
                            [](float r, float g, float b) { return Colour{intensity(r, g, b)}; });
  }
}

std::vector<float> smooth(const std::vector<uint8_t>& plane, int height, int width) {
  const auto blur = [](float a, float b, float c, float d, float e) {
    return 0.02193f * (a + e) + 0.22851f * (b + d) + 0.49912f * c;
  };
  std::vector<float> result(plane.size()), padded(width + 4);
  float* const line = padded.data() + 2;
  for (int y = 0; y < height; ++y) {
    const uint8_t* rows[5];
    for (int i = 0; i < 5; ++i) rows[i] = &plane[clamp(y + i - 2, 0, height - 1) * width];
    for (int x = 0; x < width; ++x)
      line[x] = blur(rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x]);
    line[-2] = line[-1] = line[0], line[width] = line[width + 1] = line[width - 1];
    float* const out = &result[y * width];
    for (int x = 0; x < width; ++x)
      out[x] = blur(line[x - 2], line[x - 1], line[x], line[x + 1], line[x + 2]);
  }
  return result;
}

}  // namespace rcnn::search
