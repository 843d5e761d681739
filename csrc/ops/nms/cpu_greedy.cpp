// Suppression of boxes that are already in order. Each is tested against the kept ones only. While
// those are few, a vector of candidates meets them all, with no branches; then cpu_grid.h takes
// over. Groups are independent, and run on separate threads.
#include <numeric>

#include "ops/nms/cpu_grid.h"
#include "ops/nms/cpu_select.h"

namespace rcnn {
namespace {

// Goes on from candidate `next`, with `size` kept already. Returns the new size.
template <class T, class Confirm>
int64_t keep_with_grid(const Box<T>* boxes, int64_t count, T threshold, int64_t max_output,
                       int64_t next, int32_t* kept, int64_t size, Confirm confirm) {
  KeptGrid<T> grid(boxes, count, threshold);
  for (int64_t k = 0; k < size; ++k) {
    if (!is_inert(boxes[kept[k]])) grid.insert(boxes[kept[k]], kept[k]);
  }
  for (int64_t i = next; i < count && size < max_output; ++i) {
    if (!is_inert(boxes[i])) {
      if (grid.suppresses(boxes[i], [&](int32_t id) { return confirm(id, i); })) continue;
      grid.insert(boxes[i], i);
    }
    kept[size++] = i;
  }
  return size;
}

// `kept` has room for `count`. Returns how many it holds.
template <class T>
int64_t keep_in_group(const Box<T>* boxes, int64_t count, T threshold, int64_t max_output,
                      int32_t* kept) {
  using V = Vec<T>;
  constexpr int kFew = 24 * V::kSize;
  Box<T> few[2 * kFew + V::kSize];
  T areas[2 * kFew + V::kSize];
  int64_t size = 0;
  for (int64_t i = 0; i < count && size < max_output; i += V::kSize) {
    if (size >= 2 * kFew || (size >= kFew / 2 && min(count - i, max_output - size) > kFew)) {
      return keep_with_grid(boxes, count, threshold, max_output, i, kept, size,
                            [](int32_t, int64_t) { return true; });
    }
    const Box<V> lanes = load_lanes(boxes + i, count - i);
    const V area = lanes.area();
    const auto iou = [&](Box<T> box, T box_area) {
      return unguarded_iou(box.template as<V>(), V(box_area), lanes, area);
    };
    V most = V(0);
    for (int64_t k = 0; k < size; ++k) most = max(iou(few[k], areas[k]), most);
    uint32_t alive =
        ~lane_bits(most > V(threshold)) & first_lanes(min<int64_t>(count - i, V::kSize));
    for_each_bit(alive, [&](int lane) {
      const Box<T> box = boxes[i + lane];
      const uint32_t stays = alive >> lane & 1;
      alive &= ~(lane_bits(iou(box, box.area()) > V(threshold)) & -stays);
      few[size] = box, areas[size] = box.area(), kept[size] = i + lane;
      size += stays;
    });
  }
  return min(size, max_output);
}

// Only boxes whose upright bounds overlap get the exact test.
template <class T>
int64_t keep_in_group(const RotatedBox<double>* boxes, int64_t count, T threshold,
                      int64_t max_output, int32_t* kept) {
  Buffer<Box<double>> bounds(count);
  for (int64_t i = 0; i < count; ++i) bounds[i] = boxes[i].bounds();
  return keep_with_grid(
      bounds.data(), count, 0.0, max_output, 0, kept, 0, [&](int32_t k, int64_t i) {
        const double most =
            min(intersection(bounds[k], bounds[i]), min(boxes[k].area(), boxes[i].area()));
        if (most < 0.999 * threshold * (boxes[k].area() + boxes[i].area() - most)) return false;
        return suppresses(boxes[k], boxes[i], threshold);
      });
}

template <class Shape, class T>
int64_t keep_at_any_threshold(const Shape* boxes, int64_t count, T threshold, int64_t max_output,
                              int32_t* kept) {
  if (count > 1 && threshold >= 0 && threshold < 1)
    return keep_in_group(boxes, count, threshold, max_output, kept);
  // Every IoU is above the threshold, or none is.
  const int64_t size = threshold < 0 ? 1 : min(count, max_output);
  std::iota(kept, kept + size, 0);
  return size;
}

// Positions sorted by group, and in order within each.
Buffer<int32_t> order_by_group(const int64_t* groups, int64_t count) {
  int64_t low = groups[0], high = low;
  for (int64_t i = 0; i < count; ++i) low = min(low, groups[i]), high = max(high, groups[i]);
  Buffer<int32_t> order(count), spare(count);
  std::iota(order.data(), order.data() + count, 0);
  radix_sort(order.data(), spare.data(), count, bit_width(uint64_t(high) - uint64_t(low)),
             [=](int32_t i) { return uint64_t(groups[i]) - uint64_t(low); });
  return order;
}

}  // namespace

template <class Shape, class T>
std::vector<int32_t> keep_greedily(const Shape* boxes, const int64_t* groups, int64_t count,
                                   T threshold, int64_t max_output) {
  if (count == 0 || max_output == 0) return {};
  std::vector<int32_t> kept(count);
  if (!groups) {
    kept.resize(keep_at_any_threshold(boxes, count, threshold, max_output, kept.data()));
    return kept;
  }

  const Buffer<int32_t> order = order_by_group(groups, count);
  std::vector<int64_t> starts{0};
  for (int64_t i = 1; i < count; ++i) {
    if (groups[order[i]] != groups[order[i - 1]]) starts.push_back(i);
  }
  const int64_t group_count = starts.size();
  starts.push_back(count);

  const Buffer<Shape> grouped(count);
  std::vector<uint8_t> survives(count);
  const double size = double(count) / group_count;
  parallel_for(group_count, size * min(20 + size / 8, 100.0), [&](int64_t begin, int64_t end) {
    for (int64_t g = begin; g < end; ++g) {
      const int64_t first = starts[g], members = starts[g + 1] - first;
      for (int64_t i = first; i < first + members; ++i) grouped[i] = boxes[order[i]];
      const int64_t found =
          keep_at_any_threshold(&grouped[first], members, threshold, max_output, &kept[first]);
      for (int64_t k = 0; k < found; ++k) survives[order[first + kept[first + k]]] = 1;
    }
  });

  int64_t total = 0;
  for (int64_t i = 0; i < count; ++i) kept[total] = i, total += survives[i];
  kept.resize(min(total, max_output));
  return kept;
}

#define RCNN_INSTANTIATE(Shape, T) \
  template std::vector<int32_t> keep_greedily(const Shape*, const int64_t*, int64_t, T, int64_t)
RCNN_INSTANTIATE(Box<float>, float);
RCNN_INSTANTIATE(Box<double>, double);
RCNN_INSTANTIATE(RotatedBox<double>, float);
RCNN_INSTANTIATE(RotatedBox<double>, double);

}  // namespace rcnn
