// The call of an ATen operator, and the wrappers that adapt it to a device or a precision.
#pragma once

#include <functional>
#include <vector>

#include <ATen/core/ivalue.h>

#include "worker/model/graph/graph.h"

namespace muster {

// Takes an operator's arguments off a stack, and leaves its results there.
using BoxedCall = std::function<void(std::vector<c10::IValue>&)>;

// `call`, or what does the same on a CPU with fewer passes over a tensor as wide as a vocabulary.
BoxedCall WithCpuShortcut(const Graph& graph, const Node& node, BoxedCall call);

// On a CPU, convolutions, BatchNorm and pooling are all faster with the channels last in memory. So
// this gives a convolution its input that way, and the operators after it keep the layout.
BoxedCall WithChannelsLast(const Graph& graph, const Node& node, BoxedCall call);

// `call`, or what computes the same on a GPU where the plain call would throw, overflow or wait.
BoxedCall WithGpuWorkarounds(const Node& node, BoxedCall call);

// An export fixes `.to(other.dtype)` at float32, while under autocast `other` may be bfloat16.
// Where an operator needs both in one type, this makes the cast follow the tensor again.
BoxedCall WithMatchingTypes(const Node& node, BoxedCall call);

// `call`, or where the processor has no instructions for the half-width floats that it multiplies,
// the same in float32.
BoxedCall WithFloat32Products(const Node& node, BoxedCall call);

// Whether the node is an attention that WithAttentionByRow can keep within rows.
bool CanAttendByRow(const Node& node);
// Calls such a node for each of the rows that lie end to end. See RunOptions::joined_lengths.
BoxedCall WithAttentionByRow(const std::vector<int64_t>* lengths, BoxedCall call);

}  // namespace muster
