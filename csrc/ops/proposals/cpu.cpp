// The best logits of each level are picked straight from the network's output. Anchors are built
// and decoded only as NMS reaches them, which is a few times post_nms_top_n out of hundreds of
// thousands.
#include "ops/nms/cpu_select.h"
#include "ops/proposals/op.h"

namespace rcnn {
namespace {

template <class T>
Ranking<T> best_of_level(const GenerateProposals& op, int64_t image, int l, bool check_deltas) {
  const ProposalLevel& level = op.levels[l];
  const int64_t count = level.grid.size();
  const auto number = [&](int64_t position) -> int64_t {
    const uint32_t anchor = level.anchor_at(position);
    if (check_deltas && has_nan(level.deltas_of<T>(image, anchor))) return -1;
    return level.first_anchor + anchor;
  };
  return best_scores(static_cast<const T*>(level.logits) + image * count, count, op.pre_nms_top_n,
                     -kInfinity<T>, number);
}

// Returns false if it met NaN deltas, which `levels` should have left out.
template <class T>
bool propose_for_image(const GenerateProposals& op, int64_t image, const Ranking<T>* levels) {
  Ranking<T> merged;
  const auto best = [&](int64_t wanted) -> const Ranking<T>& {
    if (op.level_count == 1) return levels[0];
    merged.clear();
    for (int l = 0; l < op.level_count; ++l) {
      const auto count = min<int64_t>(wanted, levels[l].size());
      merged.insert(merged.end(), levels[l].begin(), levels[l].begin() + count);
    }
    sort_ranked(merged);
    return merged;
  };
  bool clean = true;
  const auto describe = [&](Ranked<T> entry, Box<T>& box, int64_t& group) {
    const ProposalLevel& level = op.levels[group = op.level_of(entry.index)];
    const uint32_t anchor = entry.index - level.first_anchor;
    const Box<T> deltas = level.deltas_of<T>(image, anchor);
    clean &= !has_nan(deltas);
    return op.propose(image, deltas, level.grid.at<T>(anchor), entry.score(), box);
  };
  const auto found = select_boxes<Box<T>, T>(T(op.iou_threshold), op.post_nms_top_n,
                                             op.level_count > 1, best, describe);

  int64_t row = image * op.post_nms_top_n;
  for (const int32_t k : found.kept) {
    op.write(row++, found.ranked[k].index, found.boxes[k], found.ranked[k].score());
  }
  while (row < (image + 1) * op.post_nms_top_n) op.write<T>(row++, -1, {}, 0);
  op.counts[image] = found.kept.size();
  return clean;
}

template <class T>
void generate(const GenerateProposals& op) {
  const int levels = op.level_count;
  const int64_t anchors = op.levels[levels - 1].first_anchor + op.levels[levels - 1].grid.size();
  std::vector<Ranking<T>> best(op.images * levels);
  const double cycles = 0.3 * anchors / levels + 50.0 * min(op.pre_nms_top_n, anchors);
  parallel_for(best.size(), cycles, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      best[i] = best_of_level<T>(op, i / levels, i % levels, false);
  });
  parallel_for(op.images, 200.0 * op.post_nms_top_n, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      Ranking<T>* const own = &best[image * levels];
      if (propose_for_image(op, image, own)) continue;
      for (int l = 0; l < levels; ++l) own[l] = best_of_level<T>(op, image, l, true);
      propose_for_image(op, image, own);
    }
  });
}

}  // namespace

void run(const GenerateProposals& op, Context&) {
  with_real(op.dtype, [&](auto real) { generate<decltype(real)>(op); });
}

}  // namespace rcnn
