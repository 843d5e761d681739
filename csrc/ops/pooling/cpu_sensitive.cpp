// Position-sensitive pooling. Each bin has channels of its own, so a task takes one bin at a time:
// it packs that bin's planes into vectors, and sums that bin of every RoI. There are seldom more
// than a few dozen such channels, so up to three vectors of them share the walk over the taps.
#include "ops/pooling/cpu_kernels.h"
#include "ops/pooling/cpu_runs.h"

namespace rcnn {
namespace {

// The sums of this many RoIs and bins are held back, to be written a vector of bins at a time.
constexpr int kMostRois = 1024, kMostParts = 32;

template <int kCount, class T>
RCNN_INLINE Lanes<T, kCount> sum_bin(const AxisTaps<T>* axes, int y, int x,
                                     const Rows<const T>& rows) {
  using L = Lanes<T, kCount>;
  const AxisTaps<T>&down = axes[kDown], &across = axes[kAcross];
  L total = L::all(0);
  if (!down.bins.contains(y) || !across.bins.contains(x)) return total;
  const int* const xs = across.pixels + across.start(x);
  const T* const weights = across.weights + across.start(x);
  with_known_count(across.count, [&](auto count) __attribute__((always_inline)) {
    for (int64_t j = down.start(y); j < down.start(y + 1); ++j) {
      const T* const row = rows[down.pixels[j]];
      L line = L::load(row + int64_t(xs[0]) * kCount).times(typename L::Part(weights[0]));
      for (int i = 1; i < count; ++i)
        line = line.plus(L::load(row + int64_t(xs[i]) * kCount), typename L::Part(weights[i]));
      total = total.plus(line, typename L::Part(down.weights[j]));
    }
  });
  return total;
}

template <class S, int kCount, class T>
void sum_parts(const Pooling& op, const std::vector<RoiRun<T>>& runs, double cycles) {
  const Grid& grid = op.grids[0];
  const int64_t blocks = ceil_div(op.channels, kCount), planes = runs.size() * blocks;
  const int64_t wanted = max(ceil_div<int64_t>(threads_for(cycles), planes),
                             ceil_div<int64_t>(grid.bins(), kMostParts));
  const int64_t shares = min<int64_t>(wanted, grid.bins());
  run_workers(planes * shares, cycles, [&](Tasks& tasks) {
    RunPacker<T, kCount> packer;
    Buffer<T> sums;
    for (int64_t task; tasks.take(task);) {
      const RoiRun<T>& run = runs[task % planes / blocks];
      const int64_t channel = task % blocks * kCount;
      const int first = task / planes * grid.bins() / shares;
      const int64_t parts = (task / planes + 1) * grid.bins() / shares - first;
      sums.reserve((run.end() - run.begin()) * parts * kCount);
      const auto sums_of = [&](const RoiPlan<T>& roi) {
        return &sums[(&roi - run.begin()) * parts * kCount];
      };
      for (int part = 0; part < parts; ++part) {
        const int y = (first + part) / grid.columns, x = (first + part) % grid.columns;
        packer.template walk<S>(
            op, run, first + part, channel, [&](const RoiPlan<T>& roi, const Rows<const T>& rows) {
              sum_bin<kCount>(roi.axes, y, x, rows).store(sums_of(roi) + part * kCount);
            });
      }
      for (const RoiPlan<T>& roi : run)
        unpack<kCount>(sums_of(roi), parts,
                       pooled_of<S, kCount>(op, roi.number, grid, first, channel));
    }
  });
}

}  // namespace

template <class S>
void sum_sensitive(const Pooling& op, const Plan<Real<S>>& plan) {
  constexpr int n = Vec<Real<S>>::kSize;
  const auto runs = split_into_runs(op, plan, kMostRois);
  const double pixels = pixels_read(runs) * op.parts();
  if (is_sparse(plan.taps, pixels) || op.channels < 3) return sum_planes<S>(op, plan);
  const double cycles = (plan.taps + 4 * pixels) * ceil_div(op.channels, n);
  const int64_t vectors = ceil_div(ceil_div(op.channels, n), ceil_div(op.channels, 3 * n));
  if (vectors == 1) return sum_parts<S, n>(op, runs, cycles);
  if (vectors == 2) return sum_parts<S, 2 * n>(op, runs, cycles);
  sum_parts<S, 3 * n>(op, runs, cycles);
}

RCNN_INSTANTIATE_FORWARD(sum_sensitive);

}  // namespace rcnn
