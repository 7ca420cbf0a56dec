#pragma once

#include "worker/model/graph/graph.h"

namespace muster {

// Replaces the tanh form of GELU, where a model spells it out as GPT-2 does, by ATen's one
// operator. That saves a dozen passes over a block's widest tensor. Layers must be cut anew.
void FuseGelu(Graph& graph);

}  // namespace muster
