// Where each row's gradient can be read off a graph, and how it is made short. That gradient is of
// the row's own loss, summed over its positions, before clipping and weight decay. With BatchNorm,
// it is the row's share of the batch's gradient.
//
// In a linear layer, an embedding or a convolution, a row's gradient for the weight is a sum of
// outer products of two factors, one from the input and one from the output's gradient. Projecting
// each factor gives a linear sketch of it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "worker/model/sketch/gradient_probes.h"
#include "worker/model/sketch/projection.h"

namespace muster {

// A parameter as a matrix of its first dimension by the rest, with a projection for each side.
struct SketchSlot {
  int64_t size() const { return left.to() * right.to(); }

  int64_t offset = 0;
  Projection left;
  Projection right;
};

struct SketchPlan {
  // The length of a row's vector.
  int64_t length = 0;
  std::map<const Node*, GradientProbe> probes;
  // By tensor.
  std::map<int, SketchSlot> slots;
  // For the job's owner: what is balanced, and what is left out.
  std::string summary;
};

// A `size` of 0 is exact, and an unset one exact for a small model. With nothing to balance, the
// length is 0.
SketchPlan PlanSketch(const Graph& graph, std::optional<int64_t> size, uint64_t seed);

}  // namespace muster
