// A block works on up to 8 x 8 bins, or pixels, of a few dozen channels. They pass through shared
// memory, so that threads can run along whichever dimension is contiguous in each tensor.
#pragma once

#include "cuda/collective.h"
#include "ops/pooling/region.h"

namespace rcnn {

constexpr int kSide = 8, kCells = kSide * kSide;
template <class T>
constexpr int kChannels = 256 / sizeof(T);

// The odd row length keeps both directions free of bank conflicts.
template <class Value, class T>
using Staged = Value[kCells][kChannels<T> + 1];

// Cells are numbered row by row within the tile.
struct Tile {
  Span rows, columns;

  RCNN_DEVICE int cells() const { return rows.size() * columns.size(); }
  RCNN_DEVICE int row(int cell) const { return rows.begin + cell / columns.size(); }
  RCNN_DEVICE int column(int cell) const { return columns.begin + cell % columns.size(); }
  RCNN_DEVICE int bin(int cell, const Grid& grid) const {
    return row(cell) * grid.columns + column(cell);
  }

  static RCNN_INLINE int count_in(int height, int width) {
    return ceil_div(height, kSide) * ceil_div(width, kSide);
  }
  static RCNN_DEVICE Tile within(Span rows, Span columns, int number) {
    const int across = ceil_div(columns.size(), kSide);
    const int top = rows.begin + number / across * kSide,
              left = columns.begin + number % across * kSide;
    return {{top, min(top + kSide, rows.end)}, {left, min(left + kSide, columns.end)}};
  }
};

// Shares out visit(cell, channel) among the block, with neighbouring threads on neighbouring
// channels or on neighbouring cells.
template <class Visit>
RCNN_DEVICE void for_each_item(int cells, int channels, bool along_channels, Visit visit) {
  const int fastest = along_channels ? channels : cells;
  for (int i = threadIdx.x; i < cells * channels; i += kThreads) {
    const int slow = i / fastest, fast = i - slow * fastest;
    visit(along_channels ? slow : fast, along_channels ? fast : slow);
  }
}

// The first 2 * kSide threads each look after one row or one column of the tile's bins.
struct BinKeeper {
  Axis axis;
  int slot, bin, bins;
  bool active;

  RCNN_DEVICE BinKeeper(const Tile& tile, const Grid& grid)
      : axis(threadIdx.x < kSide ? kDown : kAcross), slot(threadIdx.x % kSide) {
    const Span span = axis == kDown ? tile.rows : tile.columns;
    bin = span.begin + slot, bins = axis == kDown ? grid.rows : grid.columns;
    active = threadIdx.x < 2 * kSide && bin < span.end;
  }
};

enum class Reduction { kSeparable, kRotated, kMaximum };

// Calls f(a value of the storage type, the op's Reduction as a constant).
template <class F>
void with_kernel_kind(const Pooling& op, F f) {
  with_storage(op.dtype, [&](auto stored) {
    if (op.maximum) return f(stored, std::integral_constant<Reduction, Reduction::kMaximum>{});
    if (op.rule == Rule::kRotated)
      return f(stored, std::integral_constant<Reduction, Reduction::kRotated>{});
    f(stored, std::integral_constant<Reduction, Reduction::kSeparable>{});
  });
}

}  // namespace rcnn
