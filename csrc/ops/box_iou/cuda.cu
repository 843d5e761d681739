// A thread keeps one column's box in registers for several rows, and a warp writes along a row. The
// backward pass gives each box a block, whose sum has a fixed order.
#include "cuda/collective.h"
#include "geometry/rotated.h"
#include "ops/box_iou/gradient.h"
#include "ops/box_iou/op.h"

namespace rcnn {
namespace {

constexpr int kRowsPerThread = 8;

template <class T>
struct Upright {
  Measure measure;
  T eps;
  RCNN_DEVICE T operator()(Box<T> a, Box<T> b) const {
    return overlap<false>(measure, a.nan_if_infinite(), b.nan_if_infinite(), eps);
  }
};
struct Rotated {
  RCNN_DEVICE double operator()(const RotatedBox<double>& a, const RotatedBox<double>& b) const {
    return rotated_iou(a, b);
  }
};

RCNN_INLINE int tile_rows(int tile_columns) { return kThreads / tile_columns * kRowsPerThread; }

template <class Shape, class Pair, class T>
__global__ void __launch_bounds__(kThreads)
    fill_tiles(const BoxPairs op, int tile_columns, Pair pair, T* matrix) {
  BlockDigits digits;
  const int64_t left = int64_t(digits.next(ceil_div(op.columns, tile_columns))) * tile_columns;
  const int height = tile_rows(tile_columns);
  const int64_t top = int64_t(digits.next(ceil_div(op.rows, height))) * height, batch = digits.rest;
  const int64_t j = left + threadIdx.x % tile_columns;
  if (j >= op.columns) return;
  const Shape column = static_cast<const Shape*>(op.boxes2)[batch * op.columns + j];
  for (int64_t i = top + threadIdx.x / tile_columns; i < min(top + height, op.rows);
       i += kThreads / tile_columns) {
    const int64_t row = batch * op.rows + i;
    matrix[row * op.columns + j] = T(pair(static_cast<const Shape*>(op.boxes1)[row], column));
  }
}

template <class Shape, class Pair, class T>
void fill_matrix(const BoxPairs& op, Pair pair, T* matrix, Context& context) {
  const int width = power_of_two_for(op.columns, 1, 128);
  const int64_t tiles = ceil_div(op.columns, width) * ceil_div(op.rows, tile_rows(width));
  launch(fill_tiles<Shape, Pair, T>, op.batches * tiles, kThreads, context, op, width, pair,
         matrix);
}

template <class T>
__global__ void read_all_rotated(const T* numbers, int64_t count, RotatedBox<double>* boxes) {
  if (item() < count) boxes[item()] = read_rotated(numbers + 5 * item());
}

template <class T>
__global__ void __launch_bounds__(kThreads) sum_gradient(const BoxIouBackward op) {
  const int64_t owners = op.for_boxes2 ? op.columns : op.rows;
  const int64_t terms = op.for_boxes2 ? op.rows : op.columns;
  const int64_t batch = blockIdx.x / owners, owner = blockIdx.x % owners;
  const Box<T> box = static_cast<const Box<T>*>(op.for_boxes2 ? op.boxes2 : op.boxes1)[blockIdx.x];
  const auto* others =
      static_cast<const Box<T>*>(op.for_boxes2 ? op.boxes1 : op.boxes2) + batch * terms;
  const T* grad = static_cast<const T*>(op.grad) + batch * owners * terms;
  Box<T> sum{};
  for (int64_t term = threadIdx.x; term < terms; term += blockDim.x) {
    const T weight = grad[op.for_boxes2 ? term * owners + owner : owner * terms + term];
    if (weight != 0) sum = sum + pair_gradient(op.measure, box, others[term], T(op.eps), weight);
  }
  sum = block_reduce(sum, [](Box<T> a, Box<T> b) { return a + b; });
  if (threadIdx.x == 0) static_cast<Box<T>*>(op.box_grad)[blockIdx.x] = sum;
}

}  // namespace

void run(const BoxIou& op, Context& context) {
  with_real(op.dtype, [&](auto real) {
    using T = decltype(real);
    fill_matrix<Box<T>>(op, Upright<T>{op.measure, T(op.eps)}, static_cast<T*>(op.matrix), context);
  });
}

void run(const RotatedIou& op, Context& context) {
  with_real(op.dtype, [&](auto real) {
    using T = decltype(real);
    const auto read = [&](const void* numbers, int64_t count) {
      auto* boxes = context.scratch<RotatedBox<double>>(count);
      launch_items(read_all_rotated<T>, count, context, static_cast<const T*>(numbers), count,
                   boxes);
      return boxes;
    };
    BoxPairs pairs = op;
    pairs.boxes1 = read(op.boxes1, op.batches * op.rows);
    pairs.boxes2 = read(op.boxes2, op.batches * op.columns);
    fill_matrix<RotatedBox<double>>(pairs, Rotated{}, static_cast<T*>(op.matrix), context);
  });
}

void run(const BoxIouBackward& op, Context& context) {
  const int64_t owners = op.batches * (op.for_boxes2 ? op.columns : op.rows);
  const int threads = power_of_two_for((op.for_boxes2 ? op.rows : op.columns) / 4, kWarp, kThreads);
  with_real(op.dtype,
            [&](auto real) { launch(sum_gradient<decltype(real)>, owners, threads, context, op); });
}

}  // namespace rcnn
