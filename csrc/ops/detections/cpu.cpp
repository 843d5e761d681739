// One vector scan finds the confident scores. Only the best of those are decoded, as NMS needs
// them.
#include <stdexcept>
#include <string>

#include "ops/detections/op.h"
#include "ops/nms/cpu_select.h"

namespace rcnn {
namespace {

template <class T>
void select_for_image(const SelectDetections& op, int64_t image) {
  const T* scores = static_cast<const T*>(op.scores) + image * op.per_image();
  const auto best = [&](int64_t wanted) {
    return best_scores(scores, op.in_use(image), wanted, T(op.score_threshold),
                       [&](int64_t i) { return op.is_confident(i, scores[i]) ? i : -1; });
  };
  const auto describe = [&](Ranked<T> entry, Box<T>& box, int64_t& group) {
    group = op.class_of(entry.index);
    return op.locate(image, entry.index, box);
  };
  const auto found =
      select_boxes<Box<T>, T>(T(op.iou_threshold), op.max_detections, true, best, describe);

  int64_t row = image * op.max_detections;
  for (const int32_t k : found.kept) {
    op.write(row++, found.ranked[k].index, found.boxes[k], found.ranked[k].score());
  }
  while (row < (image + 1) * op.max_detections) op.write<T>(row++, -1, {}, 0);
  op.counts[image] = found.kept.size();
}

}  // namespace

void run(const SelectDetections& op, Context&) {
  for (int64_t image = 0; image < op.images; ++image) {
    const int64_t count = op.proposal_counts[image];
    if (count >= 0 && count <= op.proposal_count) continue;
    throw std::out_of_range("counts[" + std::to_string(image) + "] must be from 0 to " +
                            std::to_string(op.proposal_count) + ", got " + std::to_string(count));
  }
  with_real(op.dtype, [&](auto real) {
    const double cycles = 0.5 * op.per_image() + 200.0 * op.max_detections;
    parallel_for(op.images, cycles, [&](int64_t begin, int64_t end) {
      for (int64_t image = begin; image < end; ++image) select_for_image<decltype(real)>(op, image);
    });
  });
}

}  // namespace rcnn
