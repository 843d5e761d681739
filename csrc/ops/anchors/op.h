// One cell's anchors, repeated over a grid.
#pragma once

#include "geometry/coding.h"

namespace rcnn {

struct AnchorGrid {
  const void* cell_anchors;
  int64_t per_cell, height, width, stride_y, stride_x;

  RCNN_INLINE int64_t size() const { return height * width * per_cell; }
  // Anchors are numbered by row, then column, then place in the cell.
  template <class T>
  RCNN_INLINE Box<T> at(int64_t y, int64_t x, int64_t a) const {
    return place_anchor(static_cast<const Box<T>*>(cell_anchors)[a], y * stride_y, x * stride_x);
  }
  template <class T>
  RCNN_INLINE Box<T> at(uint32_t index) const {
    const uint32_t cell = index / uint32_t(per_cell);
    return at<T>(cell / uint32_t(width), cell % uint32_t(width), index % uint32_t(per_cell));
  }
};

struct GenerateAnchors {
  Dtype dtype;
  AnchorGrid grid;
  void* anchors;
};

void run(const GenerateAnchors&, Context&);

}  // namespace rcnn
