// What a warp or a block does together. Every thread of it has to make the call.
#pragma once

#include "cuda/launch.h"

namespace rcnn {

constexpr unsigned kAllLanes = 0xffffffffu;

RCNN_DEVICE int lane() { return threadIdx.x % kWarp; }
RCNN_DEVICE int warp() { return threadIdx.x / kWarp; }
RCNN_DEVICE uint32_t ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }
RCNN_DEVICE int count_before_lane(uint32_t votes) { return __popc(votes & ((1u << lane()) - 1)); }

// The order of combination is fixed, and every lane gets the result.
template <class Value, class Combine>
RCNN_DEVICE Value warp_reduce(Value value, Combine combine) {
  struct Words {
    uint32_t at[sizeof(Value) / 4];
  };
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    Words other = bit_cast<Words>(value);
    RCNN_UNROLL
    for (uint32_t& word : other.at) word = __shfl_xor_sync(kAllLanes, word, distance);
    value = combine(value, bit_cast<Value>(other));
  }
  return value;
}

template <class Value, class Combine>
RCNN_DEVICE Value block_reduce(Value value, Combine combine) {
  __shared__ Value of_warp[kWarp];
  value = warp_reduce(value, combine);
  __syncthreads();  // the last call's readers are done
  if (lane() == 0) of_warp[warp()] = value;
  __syncthreads();
  value = of_warp[0];
  for (int w = 1; w < int(blockDim.x) / kWarp; ++w) value = combine(value, of_warp[w]);
  return value;
}

}  // namespace rcnn
