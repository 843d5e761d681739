// Labels each candidate with its best target, without building the IoU matrix.
#pragma once

#include "geometry/overlap.h"

namespace rcnn {

constexpr int64_t kBackground = -1, kIgnored = -2;

struct MatchBoxes {
  Dtype dtype;
  int64_t target_count, candidate_count;
  const void *targets, *candidates;
  double low, high;
  bool allow_low_quality;
  int64_t* matches;
};

// `target` is negative if there is no finite one.
template <class I, class F>
RCNN_INLINE I label(I target, F iou, F low, F high) {
  return select((target < I(0)) | (iou < low), I(kBackground),
                select(iou < high, I(kIgnored), target));
}

void run(const MatchBoxes&, Context&);

}  // namespace rcnn
