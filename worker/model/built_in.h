#pragma once

#include <cstdint>

#include "muster/v1/job_spec.pb.h"
#include "worker/model/graph.h"

namespace muster {

// `linear` or `mlp`, with PyTorch's names and initial distribution.
Graph BuiltInGraph(const v1::Model& model, int64_t inputs, int64_t outputs);

}  // namespace muster
