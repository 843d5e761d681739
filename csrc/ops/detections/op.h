// From a box head's outputs to detections: threshold, decode, NMS within each class, the best few.
#pragma once

#include "geometry/coding.h"

namespace rcnn {

// A candidate is a proposal and a class, numbered as the scores lie in memory.
struct SelectDetections {
  Dtype dtype;
  int64_t images, proposal_count, classes, max_detections;
  const void *scores, *deltas, *proposals, *image_sizes;
  const int64_t* proposal_counts;
  Box<double> weights;
  double score_threshold, iou_threshold, min_size;
  void *boxes, *kept_scores;
  int64_t *labels, *counts, *candidates;  // candidates: each detection's number, padded with -1

  RCNN_INLINE int64_t per_image() const { return proposal_count * classes; }
  // The candidates of an image's real proposals; the rest are padding.
  RCNN_INLINE int64_t in_use(int64_t image) const {
    return clamp<int64_t>(proposal_counts[image], 0, proposal_count) * classes;
  }
  RCNN_INLINE uint32_t class_of(uint32_t candidate) const { return candidate % uint32_t(classes); }
  template <class T>
  RCNN_INLINE bool is_confident(uint32_t candidate, T score) const {
    return score > T(score_threshold) && class_of(candidate) != 0;
  }

  // Decodes one candidate, and says whether it goes on to NMS.
  template <class T>
  RCNN_INLINE bool locate(int64_t image, uint32_t candidate, Box<T>& box) const {
    const T* size = static_cast<const T*>(image_sizes) + 2 * image;
    const int64_t proposal = image * proposal_count + candidate / uint32_t(classes);
    const Box<T> whole = decode(static_cast<const Box<T>*>(deltas)[image * per_image() + candidate],
                                static_cast<const Box<T>*>(proposals)[proposal], weights.as<T>());
    box = clip(whole, size[0], size[1]);
    return whole.is_finite() && is_large(box, T(min_size));
  }

  // Fills one row of the results; a negative candidate pads it.
  template <class T>
  RCNN_INLINE void write(int64_t row, int64_t candidate, Box<T> box, T score) const {
    static_cast<Box<T>*>(boxes)[row] = candidate < 0 ? Box<T>{} : box;
    static_cast<T*>(kept_scores)[row] = candidate < 0 ? T(0) : score;
    labels[row] = candidate < 0 ? 0 : class_of(candidate);
    candidates[row] = candidate;
  }
};

void run(const SelectDetections&, Context&);

}  // namespace rcnn
