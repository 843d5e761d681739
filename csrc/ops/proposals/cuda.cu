// All images and levels go through the same few launches: the top n of each level, one ranking an
// image, and cuda_select.h, which decodes only those winners.
#include "ops/nms/cuda_select.h"
#include "ops/proposals/op.h"

namespace rcnn {
namespace {

// A row for each level of each image.
template <class T>
struct Logits {
  GenerateProposals op;

  RCNN_DEVICE Ranked<T> entry(int64_t row, int64_t position) const {
    const int64_t image = row / op.level_count;
    const ProposalLevel& level = op.levels[row % op.level_count];
    if (position >= level.grid.size()) return Ranked<T>::none();
    const T logit = static_cast<const T*>(level.logits)[image * level.grid.size() + position];
    const uint32_t anchor = level.anchor_at(position);
    if (logit != logit || has_nan(level.deltas_of<T>(image, anchor))) return Ranked<T>::none();
    return Ranked<T>::of(logit, level.first_anchor + anchor);
  }
};

// A row for each image.
template <class T>
struct Winners {
  const Ranked<T>* entries;
  int64_t count;

  RCNN_DEVICE Ranked<T> entry(int64_t image, int64_t i) const {
    return i < count ? entries[image * count + i] : Ranked<T>::none();
  }
};

template <class T>
struct Anchors {
  GenerateProposals op;

  RCNN_DEVICE bool describe(int64_t image, Ranked<T> entry, Box<T>& box, int64_t& group) const {
    const ProposalLevel& level = op.levels[group = op.level_of(entry.index)];
    const uint32_t anchor = entry.index - level.first_anchor;
    return op.propose(image, level.deltas_of<T>(image, anchor), level.grid.at<T>(anchor),
                      entry.score(), box);
  }
  RCNN_DEVICE void write(int64_t at, Ranked<T> entry, Box<T> box) const {
    op.write(at, entry.index, box, entry.score());
  }
};

template <class T>
void generate(const GenerateProposals& op, Context& context) {
  int64_t largest = 0;
  for (int l = 0; l < op.level_count; ++l) largest = max(largest, op.levels[l].grid.size());
  SortedRuns<T> ranked = best_of_rows<T>(Logits<T>{op}, op.images * op.level_count, largest,
                                         op.pre_nms_top_n, context);
  if (op.level_count > 1) {
    const Winners<T> winners{ranked.entries, op.level_count * ranked.length};
    ranked = best_of_rows<T>(winners, op.images, winners.count, winners.count, context);
  }
  select_boxes<Box<T>>(Anchors<T>{op}, ranked, T(op.iou_threshold), op.post_nms_top_n, context);
}

}  // namespace

void run(const GenerateProposals& op, Context& context) {
  with_real(op.dtype, [&](auto real) { generate<decltype(real)>(op, context); });
}

}  // namespace rcnn
