// From an RPN's raw outputs to proposals: top-n and NMS within each level, then the best of all.
#pragma once

#include "ops/anchors/op.h"

namespace rcnn {

struct ProposalLevel {
  AnchorGrid grid;
  int64_t first_anchor;  // anchors are numbered through all levels
  const void *logits, *deltas;
  bool logits_last, deltas_last;  // channels-last rather than NCHW

  // The number of the anchor whose logit lies at `position` in an image's memory.
  RCNN_INLINE uint32_t anchor_at(uint32_t position) const {
    const uint32_t cells = grid.height * grid.width;
    return logits_last ? position : position % cells * uint32_t(grid.per_cell) + position / cells;
  }
  template <class T>
  RCNN_INLINE Box<T> deltas_of(int64_t image, uint32_t anchor) const {
    const int64_t step = deltas_last ? 1 : grid.height * grid.width;
    const uint32_t cell = anchor / uint32_t(grid.per_cell), a = anchor % uint32_t(grid.per_cell);
    const T* d = static_cast<const T*>(deltas) + 4 * image * grid.size() +
                 (deltas_last ? 4 * int64_t(anchor) : 4 * step * a + cell);
    return {d[0], d[step], d[2 * step], d[3 * step]};
  }
};

// An anchor with such deltas does not count towards its level's top n.
template <class T>
RCNN_INLINE bool has_nan(Box<T> d) {
  return !((d.x1 == d.x1) & (d.y1 == d.y1) & (d.x2 == d.x2) & (d.y2 == d.y2));
}

struct GenerateProposals {
  Dtype dtype;
  int64_t images, pre_nms_top_n, post_nms_top_n;
  int level_count;
  ProposalLevel levels[kMaxLevels];
  const void* image_sizes;
  double iou_threshold, min_size, score_threshold;
  void *boxes, *probabilities;
  int64_t *counts, *anchors;  // anchors: each proposal's number, padded with -1

  RCNN_INLINE int level_of(int64_t anchor) const {
    int level = 0;
    for (int l = 1; l < level_count; ++l) level += anchor >= levels[l].first_anchor;
    return level;
  }

  // Decodes one anchor, and says whether it goes on to NMS.
  template <class T>
  RCNN_INLINE bool propose(int64_t image, Box<T> deltas, Box<T> anchor, T logit,
                           Box<T>& box) const {
    const T* size = static_cast<const T*>(image_sizes) + 2 * image;
    const Box<T> whole = decode(deltas, anchor, Box<T>{1, 1, 1, 1});
    box = clip(whole, size[0], size[1]);
    return whole.is_finite() && is_large(box, T(min_size)) &&
           (score_threshold <= 0 || sigmoid(logit) >= T(score_threshold));
  }

  // Fills one row of the results; a negative anchor pads it.
  template <class T>
  RCNN_INLINE void write(int64_t row, int64_t anchor, Box<T> box, T logit) const {
    static_cast<Box<T>*>(boxes)[row] = anchor < 0 ? Box<T>{} : box;
    static_cast<T*>(probabilities)[row] = anchor < 0 ? T(0) : sigmoid(logit);
    anchors[row] = anchor;
  }
};

void run(const GenerateProposals&, Context&);

}  // namespace rcnn
