#include "worker/loop/validation.h"

#include <algorithm>
#include <numeric>

#include "common/status.h"
#include "worker/model/score.h"

namespace muster {

absl::StatusOr<v1::Validation> Validate(const DeviceContext& context, Evaluator& evaluator,
                                        absl::FunctionRef<absl::Status()> between_batches) {
  const Workload& workload = context.workload;
  const Examples& examples = *workload.data.validation;
  const Range own = Share(examples.rows(), context.collective.rank(), context.collective.size());
  const int64_t most = std::min(RowsToScoreAtOnce(workload.spec, context.collective.size()),
                                workload.model.rows.most);

  Batch batch(&examples, context.device());
  Score score(workload.loss.get(), context.device());
  std::vector<int64_t> rows;
  const int64_t longest = Share(examples.rows(), 0, context.collective.size()).size();
  for (int64_t first = own.begin; first < own.begin + longest; first += most) {
    MUSTER_RETURN_IF_ERROR(between_batches());
    rows.resize(Overlap(own, {first, first + most}).size());
    std::iota(rows.begin(), rows.end(), first);
    if (!rows.empty()) batch.Gather(rows);
    MUSTER_RETURN_IF_ERROR(
        evaluator.Forward(rows.empty() ? nullptr : &batch, /*random_key=*/first));
    if (!rows.empty()) score.Add(evaluator.outputs(), batch);
  }
  MUSTER_RETURN_IF_ERROR(context.collective.AllReduce(score.totals(), ReduceOp::kSum));
  return score.Result(workload.data.labels_are_tokens);
}

}  // namespace muster
