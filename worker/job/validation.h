#pragma once

#include <cstdint>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "muster/v1/job.pb.h"
#include "worker/job/mailbox.h"
#include "worker/model/score.h"
#include "worker/step/step_engine.h"

namespace muster {

// Whether each site validates on rows of its own. Rows that all workers have are shared out.
inline bool ScoresOwnRows(const v1::JobSpec& spec) {
  return spec.data().has_private_() && spec.data().validation().empty();
}

// Returns the rows at whose multiples the validation rows may be shared out. If the loss depends on
// which rows are together, that is a whole batch of one of `sharers`.
int64_t RowsScoredTogether(const Workload& workload, int sharers);

// Scores the validation rows `own`, with as many calls of the evaluator as `longest` rows need, and
// batches of the size that one of `sharers` has in training. `between_batches` may end it.
absl::StatusOr<Score> ScoreRows(const Workload& workload, at::Device device, Evaluator& evaluator,
                                Range own, int64_t longest, int sharers,
                                absl::FunctionRef<absl::Status()> between_batches);

// Every device takes a share of the validation rows, with no padding, and all get the result.
absl::StatusOr<v1::Validation> Validate(const DeviceContext& context, Evaluator& evaluator,
                                        absl::FunctionRef<absl::Status()> between_batches);

// Every worker does this, so that the result outlives any one of them. `counters` have taken it in.
void PostValidation(const v1::JobSpec& spec, v1::Validation validation, int64_t epoch,
                    const stored::v1::Counters& counters, Mailbox& mailbox);

}  // namespace muster
