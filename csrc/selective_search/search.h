// Selective search (Uijlings et al. 2013): the boxes of many hierarchies of regions.
#pragma once

#include "geometry/box.h"
#include "selective_search/image.h"

namespace rcnn::search {

// Keep in step with rcnn_ops/ops/search.py.
enum class Mode { kSingle, kFast, kQuality };

// A larger image is averaged down to this, since the scales of segmentation are in pixels.
constexpr int kMostPixels = 640 * 512;

// Distinct boxes in the image's own pixels, best first. They do not depend on the threads.
std::vector<Box<float>> find_boxes(const Pixels& pixels, Mode mode);

}  // namespace rcnn::search
