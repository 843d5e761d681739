// A strip of the second boxes is laid out as one vector a coordinate and stays in the cache, while
// the first boxes stream past it. Nothing but the matrix is written.
#include "cpu/memory.h"
#include "cpu/shuffle.h"
#include "geometry/rotated.h"
#include "ops/box_iou/gradient.h"
#include "ops/box_iou/op.h"

namespace rcnn {
namespace {

// Fills the matrix from row_at(box number), columns_at(box number, count) and measure(row,
// columns).
template <class V, class T, class RowAt, class ColumnsAt, class Pair>
void fill_matrix(const BoxPairs& op, T* matrix, double cycles, RowAt row_at, ColumnsAt columns_at,
                 Pair pair) {
  constexpr int kStrip = 2048;
  using Columns = decltype(columns_at(0, 0));
  const int64_t rows = op.rows, columns = op.columns, strips = ceil_div(columns, kStrip);
  const int64_t width = min<int64_t>(columns, kStrip), vectors = ceil_div(width, V::kSize);
  parallel_for(op.batches * strips * rows, vectors * cycles, [&](int64_t begin, int64_t end) {
    const Buffer<Columns> buffer(vectors);
    Columns* const strip = buffer.data();
    while (begin < end) {
      const int64_t batch = begin / rows / strips, first = begin / rows % strips * kStrip;
      const int64_t count = min(width, columns - first);
      for (int64_t j = 0; j < count; j += V::kSize) {
        strip[j / V::kSize] = columns_at(batch * columns + first + j, count - j);
      }
      for (int64_t i = begin % rows; i < rows && begin < end; ++i, ++begin) {
        const auto row = row_at(batch * rows + i);
        T* const out = matrix + (batch * rows + i) * columns + first;
        int64_t j = 0;
        for (; j + V::kSize <= count; j += V::kSize) pair(row, strip[j / V::kSize]).store(out + j);
        if (j == count) continue;
        const V last = pair(row, strip[j / V::kSize]);
        if constexpr (std::is_same_v<T, Scalar<V>>) {
          last.store(out + j, count - j);
        } else {
          for (int lane = 0; lane < count - j; ++lane) out[j + lane] = T(last[lane]);
        }
      }
    }
  });
}

template <class T>
void box_iou(const BoxIou& op) {
  using V = Vec<T>;
  const auto* boxes1 = static_cast<const Box<T>*>(op.boxes1);
  const auto* boxes2 = static_cast<const Box<T>*>(op.boxes2);
  struct Lanes {
    Box<V> box;
    V area;
    explicit Lanes(Box<V> given) : box(given.nan_if_infinite()), area(box.area()) {}
  };
  const auto fill = [&](double cycles, auto pair) {
    fill_matrix<V>(
        op, static_cast<T*>(op.matrix), cycles,
        [=](int64_t i) { return Lanes(boxes1[i].template as<V>()); },
        [=](int64_t j, int64_t count) { return Lanes(load_lanes(boxes2 + j, count)); }, pair);
  };
  if (op.measure == Measure::kIou) {
    return fill(
        6, [](const Lanes& a, const Lanes& b) { return plain_iou(a.box, a.area, b.box, b.area); });
  }
  fill(30,
       [measure = op.measure, eps = T(op.eps)](const Lanes& a, const Lanes& b)
           __attribute__((always_inline)) { return overlap<false>(measure, a.box, b.box, eps); });
}

template <class T>
void rotated_iou(const RotatedIou& op) {
  using V = Vec<double>;
  const auto *boxes1 = static_cast<const T*>(op.boxes1), *boxes2 = static_cast<const T*>(op.boxes2);
  const auto columns_at = [=](int64_t j, int64_t count) {
    RotatedBox<V> lanes = RotatedBox<double>{}.as<V>();
    for (int i = 0; i < min<int64_t>(count, V::kSize); ++i) {
      const RotatedBox<double> box = read_rotated(boxes2 + 5 * (j + i));
      lanes.x.raw[i] = box.x, lanes.y.raw[i] = box.y;
      lanes.half_width.raw[i] = box.half_width, lanes.half_height.raw[i] = box.half_height;
      lanes.cos.raw[i] = box.cos, lanes.sin.raw[i] = box.sin;
    }
    return lanes;
  };
  fill_matrix<V>(
      op, static_cast<T*>(op.matrix), 100,
      [=](int64_t i) { return read_rotated(boxes1 + 5 * i).template as<V>(); }, columns_at,
      [](const RotatedBox<V>& a, const RotatedBox<V>& b) { return rotated_iou(a, b); });
}

// Vectors run along the rows of the gradient, whichever boxes it is for. A task owns the boxes that
// it sums for, so the order of the sums is fixed.
template <class T>
void box_iou_backward(const BoxIouBackward& op) {
  using V = Vec<T>;
  const auto* boxes1 = static_cast<const Box<T>*>(op.boxes1);
  const auto* boxes2 = static_cast<const Box<T>*>(op.boxes2);
  const auto* grad = static_cast<const T*>(op.grad);
  auto* box_grad = static_cast<Box<T>*>(op.box_grad);
  const int64_t vectors = ceil_div(op.columns, V::kSize);
  const int64_t owners = op.for_boxes2 ? vectors : op.rows,
                terms = op.for_boxes2 ? op.rows : vectors;

  parallel_for(op.batches * owners, 80.0 * terms, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t batch = task / owners, owner = task % owners;
      const Box<V> zero = Box<T>{}.template as<V>();
      Box<V> sum = zero;
      for (int64_t term = 0; term < terms; ++term) {
        const int64_t i = batch * op.rows + (op.for_boxes2 ? term : owner);
        const int64_t j = (op.for_boxes2 ? owner : term) * V::kSize;
        Box<V> box = boxes1[i].template as<V>();
        Box<V> other = load_lanes(boxes2 + batch * op.columns + j, op.columns - j);
        if (op.for_boxes2) std::swap(box, other);
        const V weight = V::load(grad + i * op.columns + j, op.columns - j);
        const Box<V> share = pair_gradient(op.measure, box, other, T(op.eps), weight);
        sum = sum + select_box(weight != V(0), share, zero);
      }
      if (op.for_boxes2) {
        const int64_t j = owner * V::kSize;
        store_lanes(sum, box_grad + batch * op.columns + j, op.columns - j);
      } else {
        box_grad[task] = {reduce_sum(sum.x1), reduce_sum(sum.y1), reduce_sum(sum.x2),
                          reduce_sum(sum.y2)};
      }
    }
  });
}

}  // namespace

void run(const BoxIou& given, Context&) {
  // A single column lies in memory as a single row does, and every measure is symmetric.
  BoxIou op = given;
  if (op.columns == 1) std::swap(op.rows, op.columns), std::swap(op.boxes1, op.boxes2);
  with_real(op.dtype, [&](auto real) { box_iou<decltype(real)>(op); });
}
void run(const BoxIouBackward& op, Context&) {
  with_real(op.dtype, [&](auto real) { box_iou_backward<decltype(real)>(op); });
}
void run(const RotatedIou& op, Context&) {
  with_real(op.dtype, [&](auto real) { rotated_iou<decltype(real)>(op); });
}

}  // namespace rcnn
