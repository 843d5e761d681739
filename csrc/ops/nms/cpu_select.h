// The selection that NMS, proposals and detections share on the CPU.
#pragma once

#include "cpu/ranking.h"
#include "ops/nms/op.h"

namespace rcnn {

// The positions, in order, of the first max_output boxes that no earlier kept box of their group
// suppresses. `groups` may be null. Defined in cpu_greedy.cpp, for Box<T> and RotatedBox<double>.
template <class Shape, class T>
List<int32_t> keep_greedily(const Shape* boxes, const int64_t* groups, int64_t count, T threshold,
                            int64_t max_output);

template <class Shape, class S>
struct Selection {
  Ranking<S> ranked;
  List<Shape> boxes;
  List<int64_t> groups;
  List<int32_t> kept;  // positions in the other three
};

// Looks at no more candidates than it needs: a few times max_output at first, and more if too few
// survive. best(n) gives the best n or more in order, or all that there are. describe(entry, box,
// group) fills in one of them, or returns false to drop it.
template <class Shape, class S, class T, class Best, class Describe>
Selection<Shape, S> select_boxes(T threshold, int64_t max_output, bool grouped, Best best,
                                 Describe describe) {
  Selection<Shape, S> s;
  int64_t seen = 0, count = 0;
  for (int64_t wanted = 2 * max_output + 32;;) {
    const Ranking<S>& ranked = best(wanted);
    const int64_t end = min<int64_t>(ranked.size(), wanted);
    s.ranked.resize(end), s.boxes.resize(end), s.groups.resize(grouped ? end : 0);
    const Ranked<S>* const entries = ranked.data();
    Ranked<S>* const used = s.ranked.data();
    Shape* const boxes = s.boxes.data();
    int64_t* const groups = s.groups.data();
    for (; seen < end; ++seen) {
      Shape box;
      int64_t group;
      if (__builtin_expect(!describe(entries[seen], box, group), false)) continue;
      if (grouped) groups[count] = group;
      used[count] = entries[seen], boxes[count++] = box;
    }
    s.kept = keep_greedily(s.boxes.data(), grouped ? s.groups.data() : nullptr, count, threshold,
                           max_output);
    if (int64_t(s.kept.size()) == max_output || end < wanted) return s;
    wanted *= clamp(1.5 * max_output / (s.kept.size() + 1), 2.0, 16.0);
  }
}

}  // namespace rcnn
