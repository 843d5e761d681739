#pragma once

#include "binding/tensor.h"
#include "geometry/box.h"

namespace rcnn {

// The weights of box coding.
inline Box<double> to_weights(const Floats& weights) {
  require(weights.size() == 4, "weights must be 4 numbers, got ", weights.size());
  for (const double weight : weights) {
    require(weight > 0 && weight < kInfinity<double>, "weights must be positive and finite, got ",
            weight);
  }
  return {weights[0], weights[1], weights[2], weights[3]};
}

}  // namespace rcnn
