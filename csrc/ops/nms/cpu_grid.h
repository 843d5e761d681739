// The boxes kept so far, filed by size and by centre, so that a candidate meets only the few that
// could suppress it.
//
// If two boxes have an IoU above t, so do their projections on each axis. Their sides are then
// within a factor t of each other, and their centres within (1 - t) / 2t of either's side. All that
// lies outside those bounds is skipped, and the rest gets the exact test: results are unchanged.
#pragma once

#include <algorithm>
#include <tuple>
#include <vector>

#include "cpu/ranking.h"
#include "geometry/overlap.h"

namespace rcnn {

// Such a box has an IoU of 0 or NaN with every other.
template <class T>
RCNN_INLINE bool is_inert(Box<T> box) {
  return !(box.width() > 0 && box.area() > 0 && box.area() < kInfinity<T>);
}

template <class T>
class KeptGrid {
  using V = Vec<T>;
  static constexpr int kClasses = 8;      // of size, each 4 times the last
  static constexpr int kSampleSize = 64;  // boxes that the layout is chosen from
  static constexpr int kBoxesPerCell = 2 * V::kSize;

  // One axis of a grid. Centres beyond its ends fall in the outermost cells, unless it wraps round.
  struct Ruler {
    T origin, cells_per_unit, first, last, longest;
    int cells, mask;

    // Boxes that lie in clumps far apart would fill a few vast cells: a ruler that long wraps.
    static Ruler over(T from, T to, int cells, double searched) {
      const T length = to - from;
      if (!(length > 32 * searched * cells))
        return {from, ratio(T(cells), length), 0, T(cells - 1), 0, cells, -1};
      const int size = 1 << bit_width(cells - 1);
      return {from, T(min(1 / (8 * searched), 1e30)), -T(1 << 29), T(1 << 29), 0, size, size - 1};
    }
    RCNN_INLINE int at(T x) const {
      return int(min(max((x - origin) * cells_per_unit, first), last));
    }
  };
  // The grid of one size class.
  struct Layer {
    Ruler across, down;
    int first_cell;

    RCNN_INLINE int cell(int row, int column) const {
      return first_cell + (row & down.mask) * across.cells + (column & across.mask);
    }
  };
  struct Link {
    int32_t next = -1, filled = 0;
  };

 public:
  KeptGrid(const Box<T>* boxes, int64_t count, T threshold) : threshold_(threshold) {
    // The bounds are loosened by far more than the rounding of an IoU.
    ratio_ = at_most(threshold, T(1)) * T(0.999);
    reach_ = ratio_ < T(1e-3) ? kInfinity<T> : (1 - ratio_) / (2 * ratio_);
    lay_out(boxes, count);
  }

  // Whether confirm(id) holds for a kept box whose IoU with this one is above the threshold.
  template <class Confirm>
  RCNN_INLINE bool suppresses(Box<T> box, Confirm confirm) const {
    const Box<V> lanes = box.template as<V>();
    const V area = V(box.area()), threshold = V(threshold_);
    const T x = box.centre_x(), y = box.centre_y(), size = size_of(box);
    // The IoU of boxes with subnormal areas is too coarse for the bounds.
    const bool bounded =
        reach_ < kInfinity<T> && box.area() > T(1e6) * std::numeric_limits<T>::min();
    const int first = bounded ? class_of(size * ratio_) : 0;
    const int last = bounded ? class_of(size / ratio_) : classes_ - 1;
    const T slack = (magnitude(x) + magnitude(y)) * (4 * std::numeric_limits<T>::epsilon());

    for (int c = first; c <= last; ++c) {
      const Layer& layer = layers_[c];
      const auto search = [&](const Ruler& ruler, T centre, T side) {
        const T touching = T(0.501) * (side + ruler.longest);
        const T reach = slack + (bounded ? min(side * reach_, touching) : touching);
        const int low = ruler.at(centre - reach);
        return std::pair(low, min(ruler.at(centre + reach), low + ruler.cells - 1));
      };
      const auto [left, right] = search(layer.across, x, box.width());
      const auto [top, bottom] = search(layer.down, y, box.height());
      for (int row = top; row <= bottom; ++row) {
        for (int column = left; column <= right; ++column) {
          for (int block = layer.cell(row, column); block >= 0; block = links_[block].next) {
            const Box<V> kept = blocks_[block];
            uint32_t hits = lane_bits(unguarded_iou(kept, kept.area(), lanes, area) > threshold);
            for (; hits; hits &= hits - 1) {
              if (confirm(ids_[int64_t(block) * V::kSize + __builtin_ctz(hits)])) return true;
            }
          }
        }
      }
    }
    return false;
  }

  // Candidates come in no order of place, so a large grid is out of the cache for each of them.
  RCNN_INLINE void expect(Box<T> box) const {
    const Layer& layer = layers_[class_of(size_of(box))];
    const int cell = layer.cell(layer.down.at(box.centre_y()), layer.across.at(box.centre_x()));
    for (size_t i = 0; i < sizeof(Box<V>); i += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const char*>(&blocks_[cell]) + i);
    __builtin_prefetch(&links_[cell]), __builtin_prefetch(&ids_[int64_t(cell) * V::kSize]);
  }

  RCNN_INLINE void insert(Box<T> box, int32_t id) {
    Layer& layer = layers_[class_of(size_of(box))];
    layer.across.longest = max(layer.across.longest, box.width());
    layer.down.longest = max(layer.down.longest, box.height());
    const int cell = layer.cell(layer.down.at(box.centre_y()), layer.across.at(box.centre_x()));
    if (links_[cell].filled == V::kSize) spill(cell);
    const int lane = links_[cell].filled++;
    T* const block = reinterpret_cast<T*>(&blocks_[cell]) + lane;
    block[0] = box.x1, block[V::kSize] = box.y1;
    block[2 * V::kSize] = box.x2, block[3 * V::kSize] = box.y2;
    ids_[int64_t(cell) * V::kSize + lane] = id;
  }

  void insert(const Box<T>* boxes, const int32_t* ids, int64_t count) {
    for (int64_t k = 0; k < count; ++k) {
      if (!is_inert(boxes[ids[k]])) insert(boxes[ids[k]], ids[k]);
    }
  }

 private:
  static RCNN_INLINE T size_of(Box<T> box) { return max(box.width(), box.height()); }
  static RCNN_INLINE int scale_of(T size) { return to_bits(size) >> Format<T>::kFraction; }
  RCNN_INLINE int class_of(T size) const {
    return clamp((scale_of(size) - smallest_scale_) >> 1, 0, classes_ - 1);
  }

  // The range of a sample, short of any values far beyond the rest.
  template <class ValueOf>
  static std::pair<T, T> bulk_of(const std::vector<Box<T>>& sample, ValueOf value_of) {
    std::vector<T> values(sample.size());
    std::transform(sample.begin(), sample.end(), values.begin(), value_of);
    const auto [least, most] = std::minmax_element(values.begin(), values.end());
    const T lowest = *least, highest = *most;
    const auto quantile = [&](size_t rank) {
      std::nth_element(values.begin(), values.begin() + rank, values.end());
      return values[rank];
    };
    const T low = quantile(values.size() / 8), high = quantile(values.size() * 7 / 8);
    return {max(lowest, low - (high - low)), min(highest, high + (high - low))};
  }

  // The layout affects only the speed, so a sample is enough to choose it.
  void lay_out(const Box<T>* boxes, int64_t count) {
    std::vector<Box<T>> sample;
    const int64_t step = ceil_div(count, kSampleSize + count / 256);
    for (int64_t i = 0; i < count; i += step) {
      sample.push_back(is_inert(boxes[i]) ? Box<T>{0, 0, 1, 1} : boxes[i]);
    }
    Box<T> extent;
    std::tie(extent.x1, extent.x2) = bulk_of(sample, [](Box<T> box) { return box.centre_x(); });
    std::tie(extent.y1, extent.y2) = bulk_of(sample, [](Box<T> box) { return box.centre_y(); });
    smallest_scale_ = scale_of(bulk_of(sample, size_of).first);
    classes_ = count < 8192 ? 1 : kClasses;

    struct {
      double members, width, height;
    } totals[kClasses] = {};
    for (const Box<T> box : sample) {
      auto& total = totals[class_of(size_of(box))];
      total.members += 1, total.width += box.width(), total.height += box.height();
    }
    int cells = 0;
    for (int c = 0; c < classes_; ++c) {
      // A cell is no smaller than what a typical box has to search, and no emptier than need be.
      const double most = totals[c].members * step / kBoxesPerCell + 1;
      const double searched = 2 * min<double>(reach_, 1) / totals[c].members;
      const double wide = searched * totals[c].width, high = searched * totals[c].height;
      const double across = min(max(extent.width() / wide, 1.0), most);
      const double down = min(max(extent.height() / high, 1.0), most);
      const double shrink = min(std::sqrt(most / (across * down)), 1.0);
      const int columns = std::ceil(across * shrink), rows = std::ceil(min(down, most / columns));
      layers_[c] = {Ruler::over(extent.x1, extent.x2, columns, wide),
                    Ruler::over(extent.y1, extent.y2, rows, high), cells};
      cells += layers_[c].across.cells * layers_[c].down.cells;
    }

    const int64_t capacity = cells + count / V::kSize;
    std::fill_n(blocks_.reserve(capacity), cells, Box<T>{}.template as<V>());
    std::fill_n(links_.reserve(capacity), cells, Link{});
    ids_.reserve(capacity * V::kSize);
    used_ = cells;
  }

  // A cell's own block is always the one being filled; full ones are chained behind it.
  void spill(int cell) {
    blocks_[used_] = std::exchange(blocks_[cell], Box<T>{}.template as<V>());
    std::copy_n(&ids_[int64_t(cell) * V::kSize], V::kSize, &ids_[int64_t(used_) * V::kSize]);
    links_[used_] = std::exchange(links_[cell], {used_, 0});
    ++used_;
  }

  T threshold_, ratio_, reach_;
  int smallest_scale_, classes_, used_;
  Layer layers_[kClasses];
  Buffer<Box<V>> blocks_;
  Buffer<Link> links_;
  Buffer<int32_t> ids_;
};

}  // namespace rcnn
