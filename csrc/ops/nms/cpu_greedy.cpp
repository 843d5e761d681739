// Suppression of boxes that are already in order. Each is tested against the kept ones only. While
// those are few, a vector of candidates meets them all, with no branches; then cpu_grid.h takes
// over. Groups are independent, and run on separate threads; so do the searches of one large group.
#include <numeric>

#include "ops/nms/cpu_grid.h"
#include "ops/nms/cpu_select.h"

namespace rcnn {
namespace {

constexpr int64_t kCachedBoxes = 1 << 15;  // whose grid fits in a second-level cache
constexpr double kCyclesPerSearch = 100;

// Takes the candidates in turn, after the `size` that are kept already. Returns the new size.
template <class T, class Confirm>
__attribute__((noinline, flatten)) int64_t keep_with_grid(KeptGrid<T>& grid, const Box<T>* boxes,
                                                          int64_t begin, int64_t end,
                                                          int64_t max_output, int32_t* kept,
                                                          int64_t size, Confirm confirm) {
  for (int64_t i = begin; i < end && size < max_output; ++i) {
    if (end > kCachedBoxes && i + 8 < end && !is_inert(boxes[i + 8])) grid.expect(boxes[i + 8]);
    if (!is_inert(boxes[i])) {
      if (grid.suppresses(boxes[i], [&](int32_t id) { return confirm(id, i); })) continue;
      grid.insert(boxes[i], i);
    }
    kept[size++] = i;
  }
  return size;
}

template <class T>
int64_t keep_in_group(const Box<T>* boxes, int64_t count, T threshold, int64_t max_output,
                      int32_t* kept);

// The same on all threads, which test the candidates against the grid as it stands. The survivors
// can only be suppressed by each other, which is a smaller NMS.
template <class T>
int64_t keep_on_threads(KeptGrid<T>& grid, const Box<T>* boxes, int64_t begin, int64_t end,
                        T threshold, int64_t max_output, int32_t* kept, int64_t size) {
  const Buffer<uint8_t> survives(end - begin);
  parallel_for(
      end - begin, kCyclesPerSearch, [&](int64_t from, int64_t to) __attribute__((flatten)) {
        for (int64_t i = from; i < to; ++i) {
          const Box<T> box = boxes[begin + i];
          survives[i] = is_inert(box) || !grid.suppresses(box, [](int32_t) { return true; });
        }
      });
  const Buffer<int32_t> numbers(end - begin);
  const Buffer<Box<T>> survivors(end - begin);
  int64_t count = 0;
  for (int64_t i = begin; i < end; ++i)
    numbers[count] = i, survivors[count] = boxes[i], count += survives[i - begin];
  const int64_t found =
      keep_in_group(survivors.data(), count, threshold, max_output - size, kept + size);
  for (int64_t k = size; k < size + found; ++k) kept[k] = numbers[kept[k]];
  grid.insert(boxes, kept + size, found);
  return size + found;
}

// Goes on from candidate `next` in rounds of growing size. Threads gain nothing on candidates that
// survive, so the last round decides whether the next one uses them.
template <class T>
int64_t keep_many(const Box<T>* boxes, int64_t count, T threshold, int64_t max_output, int64_t next,
                  int32_t* kept, int64_t size) {
  KeptGrid<T> grid(boxes, count, threshold);
  grid.insert(boxes, kept, size);
  for (bool most_fall = 3 * size < next; next < count && size < max_output;) {
    const int64_t end = min(next + max<int64_t>(next / 2, 512), count), before = size;
    if (most_fall && threads_for(kCyclesPerSearch * (end - next)) > 1) {
      size = keep_on_threads(grid, boxes, next, end, threshold, max_output, kept, size);
    } else {
      size = keep_with_grid(grid, boxes, next, end, max_output, kept, size,
                            [](int32_t, int64_t) { return true; });
    }
    most_fall = 3 * (size - before) < end - next, next = end;
  }
  return size;
}

// The first kept boxes, which a vector of candidates meets one by one.
template <class T>
class FewKept {
  using V = Vec<T>;

 public:
  static constexpr int kMost = 48 * V::kSize;

  explicit FewKept(T threshold) : threshold_(threshold), share_(threshold / (1 + threshold)) {}

  void set(int64_t k, Box<T> box) {
    boxes_[k] = box, offsets_[k] = is_inert(box) ? -kInfinity<T> : -share_ * box.area();
  }

  RCNN_INLINE uint32_t suppressed_by(Box<T> box, const Box<V>& lanes) const {
    return lane_bits(unguarded_iou(box.template as<V>(), V(box.area()), lanes, lanes.area()) >
                     V(threshold_));
  }

  // IoU > t means intersection > t / (1 + t) * (sum of areas), which needs no division. The exact
  // test runs only if rounding could matter.
  RCNN_INLINE uint32_t suppressed_by_first(int64_t count, const Box<V>& lanes,
                                           uint32_t present) const {
    V most = V(-kInfinity<T>);
    for (int64_t k = 0; k < count; ++k) {
      const Box<V> box = boxes_[k].template as<V>();
      const V width = at_least(min(box.x2, lanes.x2) - max(box.x1, lanes.x1), V(0));
      const V height = min(box.y2, lanes.y2) - max(box.y1, lanes.y1);
      most = max(multiply_add(width, height, V(offsets_[k])), most);
    }
    const V area = lanes.area(), excess = most - V(share_) * area;
    const auto sure =
        (magnitude(excess) > V(T(1e-5)) * area) & (area > V(T(1e-30))) & (area < V(T(1e30)));
    if (!(present & ~lane_bits(sure))) return lane_bits(excess > V(0));
    uint32_t bits = 0;
    for (int64_t k = 0; k < count; ++k) bits |= suppressed_by(boxes_[k], lanes);
    return bits;
  }

 private:
  T threshold_, share_;
  Box<T> boxes_[kMost + V::kSize];
  T offsets_[kMost + V::kSize];
};

// `kept` has room for `count`. Returns how many it holds.
template <class T>
int64_t keep_in_group(const Box<T>* boxes, int64_t count, T threshold, int64_t max_output,
                      int32_t* kept) {
  constexpr int kLanes = Vec<T>::kSize, kMost = FewKept<T>::kMost;
  FewKept<T> few(threshold);
  int64_t size = 0;
  for (int64_t i = 0; i < count && size < max_output; i += kLanes) {
    if (size >= kMost ||
        (size >= min(kMost * 2 / 3, 256) && min(count - i, max_output - size) > kMost)) {
      return keep_many(boxes, count, threshold, max_output, i, kept, size);
    }
    const auto lanes = load_lanes(boxes + i, count - i);
    const uint32_t present = first_lanes(min<int64_t>(count - i, kLanes));
    uint32_t alive = present & ~few.suppressed_by_first(size, lanes, present);
    for_each_bit(alive, [&](int lane) {
      const uint32_t stays = alive >> lane & 1;
      alive &= ~(few.suppressed_by(boxes[i + lane], lanes) & -stays);
      few.set(size, boxes[i + lane]), kept[size] = i + lane;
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
  KeptGrid<double> grid(bounds.data(), count, 0);
  return keep_with_grid(
      grid, bounds.data(), 0, count, max_output, kept, 0, [&](int32_t k, int64_t i) {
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
List<int32_t> keep_greedily(const Shape* boxes, const int64_t* groups, int64_t count, T threshold,
                            int64_t max_output) {
  if (count == 0 || max_output == 0) return {};
  List<int32_t> kept(count);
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
  template List<int32_t> keep_greedily(const Shape*, const int64_t*, int64_t, T, int64_t)
RCNN_INSTANTIATE(Box<float>, float);
RCNN_INSTANTIATE(Box<double>, double);
RCNN_INSTANTIATE(RotatedBox<double>, float);
RCNN_INSTANTIATE(RotatedBox<double>, double);

}  // namespace rcnn
