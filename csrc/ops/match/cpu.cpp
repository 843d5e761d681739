// Anchors come in spatial order, so a block of them lies in a small rectangle. Only the targets
// that touch that rectangle are compared with it, a vector of candidates at a time.
//
// Each chunk of candidates also notes every target's best IoU. Promoting the best candidates then
// revisits only the chunks that hold some target's overall best.
#include <algorithm>
#include <vector>

#include "cpu/memory.h"
#include "cpu/shuffle.h"
#include "ops/match/op.h"

namespace rcnn {
namespace {

constexpr int kBlock = 128;
constexpr int kMaxChunks = 128;

template <class T>
class Matcher {
  using V = Vec<T>;
  using Index = typename V::Mask;
  static constexpr int kVectors = kBlock / V::kSize;

  struct Block {
    Box<V> boxes[kVectors];
    V area[kVectors], iou[kVectors];
    Index target[kVectors];
    Box<T> bounds;
    int count, vectors;
  };

 public:
  explicit Matcher(const MatchBoxes& op)
      : op_(op),
        targets_(static_cast<const Box<T>*>(op.targets)),
        lanes_(ceil_div(op.target_count, V::kSize)) {
    for (int64_t t = 0; t < op.target_count; t += V::kSize) {
      lanes_[t / V::kSize] = load_lanes(targets_ + t, op.target_count - t).nan_if_infinite();
    }
    for (int64_t t = op.target_count; t-- > 0;) {
      if (targets_[t].is_finite()) first_target_ = t;
    }
  }

  void run() {
    const int64_t n = op_.candidate_count, m = op_.target_count;
    const int64_t size = ceil_div(ceil_div(n, kBlock), kMaxChunks) * kBlock;
    const int64_t chunks = ceil_div(n, size);
    const auto for_each_block = [&](int64_t chunk, auto visit) {
      for (int64_t i = chunk * size; i < min(n, (chunk + 1) * size); i += kBlock) visit(i);
    };
    const int64_t tracked = op_.allow_low_quality ? m : 0;
    std::vector<T> chunk_best(chunks * tracked), best(tracked);

    parallel_for(chunks, size * (3 + 0.1 * m), [&](int64_t begin, int64_t end) {
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        T* const row = tracked ? &chunk_best[chunk * m] : nullptr;
        for_each_block(chunk, [&](int64_t first) { label_block(first, row); });
      }
    });
    if (!tracked) return;

    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      for (int64_t t = 0; t < m; ++t) best[t] = max(best[t], chunk_best[chunk * m + t]);
    }
    parallel_for(chunks, size * min<double>(3, 3.0 * m / chunks), [&](int64_t begin, int64_t end) {
      std::vector<int64_t> held;
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        held.clear();
        for (int64_t t = 0; t < m; ++t) {
          // From `high` up, the best candidates are matched already.
          if (best[t] > 0 && best[t] < T(op_.high) && chunk_best[chunk * m + t] == best[t]) {
            held.push_back(t);
          }
        }
        if (held.empty()) continue;
        for_each_block(chunk, [&](int64_t first) { promote_block(first, held, best.data()); });
      }
    });
  }

 private:
  void load(Block& block, int64_t first) const {
    const auto* candidates = static_cast<const Box<T>*>(op_.candidates) + first;
    block.count = min<int64_t>(kBlock, op_.candidate_count - first);
    block.vectors = ceil_div(block.count, V::kSize);
    Box<V> bounds{V(kInfinity<T>), V(kInfinity<T>), V(-kInfinity<T>), V(-kInfinity<T>)};
    for (int v = 0; v < block.vectors; ++v) {
      const int done = v * V::kSize;
      block.boxes[v] = load_lanes(candidates + done, block.count - done).nan_if_infinite();
      block.area[v] = block.boxes[v].area();
      bounds = hull(block.boxes[v], bounds);
    }
    block.bounds = {reduce_min(bounds.x1), reduce_min(bounds.y1), reduce_max(bounds.x2),
                    reduce_max(bounds.y2)};
  }

  V iou(const Block& block, int v, Box<T> target) const {
    return unguarded_iou(target.template as<V>(), V(target.area()), block.boxes[v], block.area[v]);
  }

  // Finds each candidate's best target, and raises target_best, if given, to each target's best
  // IoU.
  void compare(Block& block, T* target_best) const {
    std::fill_n(block.iou, block.vectors, V(0));
    std::fill_n(block.target, block.vectors, Index(first_target_));
    const Box<V> bounds = block.bounds.template as<V>();
    for (int64_t base = 0; base < op_.target_count; base += V::kSize) {
      const Box<V> near = lanes_[base / V::kSize];
      const auto touches = (near.x1 < bounds.x2) & (near.x2 > bounds.x1) & (near.y1 < bounds.y2) &
                           (near.y2 > bounds.y1);
      for_each_bit(lane_bits(touches) & first_lanes(op_.target_count - base), [&](int lane) {
        const int64_t t = base + lane;
        const Box<T> target = targets_[t];
        V most = V(0);
        for (int v = 0; v < block.vectors; ++v) {
          const V value = iou(block, v, target);
          block.target[v] = select(value > block.iou[v], Index(t), block.target[v]);
          block.iou[v] = max(value, block.iou[v]);
          most = max(value, most);
        }
        if (target_best && any(most > V(target_best[t]))) target_best[t] = reduce_max(most);
      });
    }
  }

  void label_block(int64_t first, T* target_best) const {
    Block block;
    load(block, first);
    compare(block, target_best);
    Signed<T> labels[kBlock];
    for (int v = 0; v < block.vectors; ++v) {
      const Index found = label(block.target[v], block.iou[v], V(T(op_.low)), V(T(op_.high)));
      select(block.boxes[v].is_finite(), found, Index(kIgnored)).store(labels + v * V::kSize);
    }
    std::copy_n(labels, block.count, op_.matches + first);
  }

  void promote_block(int64_t first, const std::vector<int64_t>& held, const T* best) const {
    Block block;
    load(block, first);
    bool compared = false;
    for (const int64_t t : held) {
      if (!(intersection(targets_[t], block.bounds) > 0)) continue;
      for (int v = 0; v < block.vectors; ++v) {
        for_each_bit(lane_bits(iou(block, v, targets_[t]) == V(best[t])), [&](int lane) {
          if (!std::exchange(compared, true)) compare(block, nullptr);
          op_.matches[first + v * V::kSize + lane] = block.target[v][lane];
        });
      }
    }
  }

  const MatchBoxes& op_;
  const Box<T>* targets_;
  Buffer<Box<V>> lanes_;
  int64_t first_target_ = -1;
};

}  // namespace

void run(const MatchBoxes& op, Context&) {
  with_real(op.dtype, [&](auto real) { Matcher<decltype(real)>(op).run(); });
}

}  // namespace rcnn
