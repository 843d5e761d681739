// The confident scores of all images are ranked together; cuda_select.h decodes only those.
#include "ops/detections/op.h"
#include "ops/nms/cuda_select.h"

namespace rcnn {
namespace {

template <class T>
struct Candidates {
  SelectDetections op;

  RCNN_DEVICE Ranked<T> entry(int64_t image, int64_t i) const {
    if (i >= op.in_use(image)) return Ranked<T>::none();
    const T score = static_cast<const T*>(op.scores)[image * op.per_image() + i];
    return op.is_confident(i, score) ? Ranked<T>::of(score, i) : Ranked<T>::none();
  }
  RCNN_DEVICE bool describe(int64_t image, Ranked<T> entry, Box<T>& box, int64_t& group) const {
    group = op.class_of(entry.index);
    return op.locate(image, entry.index, box);
  }
  RCNN_DEVICE void write(int64_t at, Ranked<T> entry, Box<T> box) const {
    op.write(at, entry.index, box, entry.score());
  }
};

}  // namespace

void run(const SelectDetections& op, Context& context) {
  with_real(op.dtype, [&](auto real) {
    using T = decltype(real);
    const Candidates<T> candidates{op};
    const auto ranked =
        best_of_rows<T>(candidates, op.images, op.per_image(), op.per_image(), context);
    select_boxes<Box<T>>(candidates, ranked, T(op.iou_threshold), op.max_detections, context);
  });
}

}  // namespace rcnn
