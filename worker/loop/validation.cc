#include "worker/loop/validation.h"

#include <algorithm>
#include <numeric>

#include <ATen/ops/zeros.h>

#include "common/status.h"
#include "worker/collective/range.h"
#include "worker/model/batch.h"
#include "worker/model/executor.h"

namespace muster {
namespace {

enum Total : uint8_t { kLoss, kCorrect, kTotals };

// Small training batches would make validation needlessly slow.
constexpr int kMinRowsPerPass = 256;

}  // namespace

absl::StatusOr<v1::Validation> Validate(const DeviceContext& context,
                                        absl::FunctionRef<absl::Status()> between_batches) {
  const Workload& workload = context.workload;
  const Dataset& dataset = *workload.data.validation;
  const Range own = Share(dataset.rows(), context.collective.rank(), context.collective.size());
  const int64_t most =
      workload.spec.has_micro_batch_size()
          ? workload.spec.micro_batch_size()
          : std::max(workload.spec.batch_size() / context.collective.size(), kMinRowsPerPass);

  Executor executor(workload.graph, context.state.Parameters(), {});
  Batch batch(workload, context.device());
  const at::Tensor totals =
      at::zeros({kTotals}, at::TensorOptions(context.device()).dtype(at::kDouble));
  std::vector<int64_t> rows;
  for (int64_t first = own.begin; first < own.end; first += most) {
    MUSTER_RETURN_IF_ERROR(between_batches());
    rows.resize(std::min(most, own.end - first));
    std::iota(rows.begin(), rows.end(), first);
    batch.Gather(dataset, rows);
    Value& output = executor.Forward(batch.inputs());
    totals[kLoss].add_(workload.loss->Sum(output, batch.labels()));
    if (workload.loss->has_accuracy())
      totals[kCorrect].add_(workload.loss->Correct(output.data, batch.labels()));
  }
  MUSTER_RETURN_IF_ERROR(context.collective.AllReduce(totals, ReduceOp::kSum));

  const auto mean = [&](Total total) {
    return totals[total].item<double>() / static_cast<double>(dataset.rows());
  };
  v1::Validation result;
  result.set_examples(dataset.rows());
  result.set_loss(mean(kLoss));
  if (workload.loss->has_accuracy()) result.set_accuracy(mean(kCorrect));
  return result;
}

}  // namespace muster
