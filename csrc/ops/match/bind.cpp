#include "binding/registry.h"
#include "binding/tensor.h"
#include "ops/match/op.h"

namespace rcnn {
namespace {

Tensor match_boxes(const Tensor& targets, const Tensor& candidates, double low, double high,
                   bool allow_low_quality) {
  Call call("targets", targets);
  require_shape("targets", targets, {kAny, 4}, "M");
  require_shape("candidates", candidates, {kAny, 4}, "N");
  require_range("the number of targets", targets.size(0), 0, kMaxCount);
  require_number("low", low);
  require_number("high", high);
  require(low <= high, "low must be at most high, got ", low, " and ", high);
  const Dtype dtype = real_type(targets, candidates);
  const Tensor matches = call.empty({candidates.size(0)}, ScalarType::Long);
  const MatchBoxes op{dtype,
                      targets.size(0),
                      candidates.size(0),
                      call.read("targets", targets, dtype),
                      call.read("candidates", candidates, dtype),
                      low,
                      high,
                      allow_low_quality,
                      data<int64_t>(matches)};
  if (op.candidate_count) run(op, call);
  return matches;
}
RCNN_OP(
    match_boxes,
    "(Tensor targets, Tensor candidates, float low, float high, bool allow_low_quality) -> Tensor");

}  // namespace
}  // namespace rcnn
