// IoU matrices: [batches, rows, 4] against [batches, columns, 4].
#pragma once

#include "geometry/overlap.h"

namespace rcnn {

struct BoxPairs {
  Dtype dtype;
  int64_t batches, rows, columns;
  const void *boxes1, *boxes2;
};

struct BoxIou : BoxPairs {
  Measure measure;
  double eps;
  void* matrix;
};

// A pair with a non-finite box gives no gradient to either box.
struct BoxIouBackward : BoxPairs {
  Measure measure;
  double eps;
  const void* grad;
  bool for_boxes2;
  void* box_grad;
};

// Boxes have five numbers here.
struct RotatedIou : BoxPairs {
  void* matrix;
};

void run(const BoxIou&, Context&);
void run(const BoxIouBackward&, Context&);
void run(const RotatedIou&, Context&);

}  // namespace rcnn
