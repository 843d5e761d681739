// Greedy non-maximum suppression of each row of boxes, within groups.
#pragma once

#include "geometry/overlap.h"
#include "geometry/rotated.h"

namespace rcnn {

struct Nms {
  Dtype box_dtype, score_dtype;
  int64_t rows, count, max_output;
  bool rotated;  // boxes have five numbers
  const void *boxes, *scores;
  const int64_t* groups;  // may be null
  double threshold;
  int64_t* indices;  // [rows, max_output], padded with -1
  int64_t* counts;
};

// Returns whether the box takes part at all.
template <class T, class Shape>
RCNN_INLINE bool read_candidate(const Nms& op, int64_t at, Shape& box, int64_t& group) {
  if constexpr (std::is_same_v<Shape, Box<T>>) {
    box = static_cast<const Box<T>*>(op.boxes)[at];
  } else {
    box = read_rotated(static_cast<const T*>(op.boxes) + 5 * at);
  }
  group = op.groups ? op.groups[at] : 0;
  return box.is_finite();
}

// The IoU of rotated boxes is rounded as box_iou returns it for boxes of type T.
template <class T>
RCNN_INLINE bool suppresses(const RotatedBox<double>& kept, const RotatedBox<double>& box,
                            T limit) {
  return T(rotated_iou(kept, box)) > limit;
}

void run(const Nms&, Context&);

}  // namespace rcnn
