// The boxes sit in the leaves of a k-d tree whose nodes know their bounds and their best score. The
// root names the next box to take, and taking it updates only the leaves that it overlaps.
#include <algorithm>
#include <vector>

#include "cpu/memory.h"
#include "cpu/shuffle.h"
#include "geometry/ranking.h"
#include "ops/soft_nms/op.h"

namespace rcnn {
namespace {

template <class T>
class ScoreTree {
  using V = Vec<T>;
  static constexpr int kVectors = 4, kLeaf = kVectors * V::kSize;

  struct Leaf {
    Box<V> boxes[kVectors];
    T scores[kLeaf];
  };
  struct Node {
    Box<T> bounds;
    Ranked<T> best;
    int64_t slot;  // of the best box
  };

 public:
  explicit ScoreTree(const SoftNms& op)
      : op_(op),
        boxes_(static_cast<const Box<T>*>(op.boxes)),
        scores_(static_cast<const T*>(op.scores)) {
    for (int64_t i = 0; i < op.count; ++i) {
      if (boxes_[i].is_finite() && scores_[i] >= T(op.min_score)) indices_.push_back(i);
    }
    leaf_count_ = ceil_div<int64_t>(indices_.size(), kLeaf);
    leaves_.reserve(leaf_count_), nodes_.reserve(4 * leaf_count_);
    if (leaf_count_) build(1, 0, leaf_count_);
  }

  void run() {
    int64_t kept = 0;
    for (; leaf_count_ && nodes_[1].best.index >= 0; ++kept) {
      const Node root = nodes_[1];
      op_.indices[kept] = root.best.index;
      static_cast<T*>(op_.final_scores)[kept] = root.best.score();
      leaves_[root.slot / kLeaf].scores[root.slot % kLeaf] = kNaN<T>;
      update(1, 0, leaf_count_, boxes_[root.best.index], root.slot);
    }
    *op_.kept = kept;
  }

 private:
  // Node n covers leaves [begin, end), and has nodes 2n and 2n + 1 below it.
  void build(int64_t n, int64_t begin, int64_t end) {
    int32_t* const first = indices_.data() + begin * kLeaf;
    int32_t* const last = indices_.data() + min<int64_t>(end * kLeaf, indices_.size());
    Box<T> bounds = boxes_[*first];
    for (const int32_t* i = first; i != last; ++i) bounds = hull(bounds, boxes_[*i]);
    nodes_[n].bounds = bounds;
    if (end - begin == 1) {
      std::sort(first, last);  // so that the first of equal scores is the one to take
      Box<T> boxes[kLeaf] = {};
      std::fill_n(leaves_[begin].scores, kLeaf, kNaN<T>);
      for (int i = 0; i < last - first; ++i) {
        boxes[i] = boxes_[first[i]], leaves_[begin].scores[i] = scores_[first[i]];
      }
      for (int v = 0; v < kVectors; ++v) {
        leaves_[begin].boxes[v] = load_lanes(boxes + v * V::kSize, V::kSize);
      }
      return rank_leaf(n, begin);
    }
    const int64_t middle = (begin + end) / 2;
    const auto along = [&, wide = bounds.width() > bounds.height()](int32_t i) {
      return wide ? boxes_[i].x1 + boxes_[i].x2 : boxes_[i].y1 + boxes_[i].y2;
    };
    std::nth_element(first, indices_.data() + middle * kLeaf, last,
                     [&](int32_t a, int32_t b) { return along(a) < along(b); });
    build(2 * n, begin, middle), build(2 * n + 1, middle, end);
    rank_node(n);
  }

  void update(int64_t n, int64_t begin, int64_t end, Box<T> taken, int64_t slot) {
    const Node& node = nodes_[n];
    if (node.best.index < 0 || (node.slot != slot && !(intersection(node.bounds, taken) > 0)))
      return;
    if (end - begin > 1) {
      const int64_t middle = (begin + end) / 2;
      update(2 * n, begin, middle, taken, slot), update(2 * n + 1, middle, end, taken, slot);
      return rank_node(n);
    }
    Leaf& leaf = leaves_[begin];
    for (int v = 0; v < kVectors; ++v) {
      T* const scores = leaf.scores + v * V::kSize;
      op_.decayed(V::load(scores), leaf.boxes[v], taken.template as<V>()).store(scores);
    }
    rank_leaf(n, begin);
  }

  void rank_leaf(int64_t n, int64_t leaf) {
    const T* const scores = leaves_[leaf].scores;
    V most = V(-kInfinity<T>);
    for (int i = 0; i < kLeaf; i += V::kSize) most = max(V::load(scores + i), most);
    const T best = reduce_max(most);
    uint64_t ties = 0;
    for (int i = 0; i < kLeaf; i += V::kSize) {
      ties |= uint64_t(lane_bits(V::load(scores + i) == V(best))) << i;
    }
    nodes_[n].slot = leaf * kLeaf + (ties ? __builtin_ctzll(ties) : 0);
    nodes_[n].best = ties ? Ranked<T>::of(best, indices_[nodes_[n].slot]) : Ranked<T>::none();
  }

  void rank_node(int64_t n) {
    const Node& better = nodes_[2 * n + (nodes_[2 * n + 1].best < nodes_[2 * n].best)];
    nodes_[n].best = better.best, nodes_[n].slot = better.slot;
  }

  const SoftNms op_;
  const Box<T>* boxes_;
  const T* scores_;
  std::vector<int32_t> indices_;
  int64_t leaf_count_;
  Buffer<Leaf> leaves_;
  Buffer<Node> nodes_;
};

}  // namespace

void run(const SoftNms& op, Context&) {
  with_real(op.dtype, [&](auto real) { ScoreTree<decltype(real)>(op).run(); });
}

}  // namespace rcnn
