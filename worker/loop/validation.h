#pragma once

#include <cstdint>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "muster/v1/job.pb.h"
#include "worker/strategy/strategy.h"

namespace muster {

// Every device takes a share of the validation rows, with no padding, and all get the result.
// `between_batches` may end it with an error.
absl::StatusOr<v1::Validation> Validate(const DeviceContext& context, Evaluator& evaluator,
                                        absl::FunctionRef<absl::Status()> between_batches);

}  // namespace muster
