#pragma once

#include <cstdint>

#include "muster/v1/job_spec.pb.h"
#include "worker/model/model.h"

namespace muster {

// `linear` or `mlp`, with PyTorch's names and initial distribution.
Model BuiltInModel(const v1::Model& spec, int64_t inputs, int64_t outputs);

}  // namespace muster
