#include "worker/loop/faulty_rows.h"

#include <cmath>

#include <absl/strings/str_join.h>

#include "worker/executor/executor.h"
#include "worker/strategy/feeder.h"

namespace muster {
namespace {

constexpr size_t kMaxRowsNamed = 64;

}  // namespace

std::string ListFaultyRows(const DeviceContext& context, int64_t step) {
  const Workload& workload = context.workload;
  Feeder feeder(&context);
  feeder.Prepare(step);
  const std::span<const int64_t> rows = feeder.own_rows();
  Executor executor(workload.model.evaluation, context.state.tensors(), {},
                    workload.Options(context.device(), /*training=*/false));
  Batch batch(workload.data.train.get(), context.device());
  std::vector<int64_t> faulty;
  for (size_t at = 0; at < rows.size() && faulty.size() <= kMaxRowsNamed; ++at) {
    batch.Gather(rows.subspan(at, 1));
    executor.Forward(batch.Deliver(), /*random_key=*/0);
    const at::Tensor loss = workload.loss->Sum(executor.outputs(), batch).sum;
    if (!std::isfinite(loss.item<float>())) faulty.push_back(rows[at]);
  }
  if (faulty.empty()) faulty.assign(rows.begin(), rows.end());

  const bool cut = faulty.size() > kMaxRowsNamed;
  if (cut) faulty.resize(kMaxRowsNamed);
  for (int64_t& row : faulty) row = workload.data.SourceRow(row);
  return absl::StrJoin(faulty, ", ") + (cut ? ", ..." : "");
}

}  // namespace muster
