#include "worker/job/faulty_rows.h"

#include <ATen/ops/zeros.h>
#include <absl/strings/str_join.h>

#include "worker/step/micro_batcher.h"

namespace muster {
namespace {

constexpr size_t kMaxRowsNamed = 64;

std::vector<int64_t> RowsWithBadLoss(const DeviceContext& context, std::span<const int64_t> rows) {
  Evaluator evaluator(context, context.state.tensors());
  Batch batch(context.workload.data.train.get(), context.device());
  std::vector<int64_t> faulty;
  for (size_t at = 0; at < rows.size() && faulty.size() <= kMaxRowsNamed; ++at) {
    batch.Gather(rows.subspan(at, 1));
    evaluator.Forward(&batch, /*random_key=*/0).IgnoreError();
    const at::Tensor total = at::zeros({2}, at::TensorOptions(context.device()).dtype(at::kDouble));
    context.workload.loss->Add(evaluator.outputs(), batch, {total[0], total[1]});
    if (!total.isfinite().all().item<bool>()) faulty.push_back(rows[at]);
  }
  return faulty;
}

}  // namespace

std::string ListRows(const Workload& workload, std::span<const int64_t> rows) {
  const auto source = [&](std::string* text, int64_t row) {
    absl::StrAppend(text, workload.data.SourceRow(row));
  };
  return absl::StrJoin(rows.first(std::min(rows.size(), kMaxRowsNamed)), ", ", source) +
         (rows.size() > kMaxRowsNamed ? ", ..." : "");
}

std::string ListFaultyRows(const DeviceContext& context, int64_t step) {
  MicroBatcher batcher(&context);
  batcher.Prepare(step);
  const std::span<const int64_t> rows = batcher.own_rows();
  std::vector<int64_t> faulty;
  // A device cannot run a sharded model on its own.
  if (context.shards == nullptr) faulty = RowsWithBadLoss(context, rows);
  return ListRows(context.workload, faulty.empty() ? rows : std::span<const int64_t>(faulty));
}

}  // namespace muster
