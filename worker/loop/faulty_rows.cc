#include "worker/loop/faulty_rows.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_join.h>

#include "worker/model/batch.h"
#include "worker/model/executor.h"

namespace muster {
namespace {

constexpr size_t kMaxRowsNamed = 64;

}  // namespace

std::string ListFaultyRows(const DeviceContext& context, std::span<const int64_t> rows) {
  const Workload& workload = context.workload;
  Executor executor(workload.graph, context.state.Parameters(), {});
  Batch batch(workload, context.device());
  std::vector<int64_t> faulty;
  for (size_t at = 0; at < rows.size() && faulty.size() <= kMaxRowsNamed; ++at) {
    batch.Gather(*workload.data.train, rows.subspan(at, 1));
    const at::Tensor loss = workload.loss->Sum(executor.Forward(batch.inputs()), batch.labels());
    if (!std::isfinite(loss.item<float>())) faulty.push_back(rows[at]);
  }
  if (faulty.empty()) faulty.assign(rows.begin(), rows.end());

  const bool cut = faulty.size() > kMaxRowsNamed;
  if (cut) faulty.resize(kMaxRowsNamed);
  const std::vector<int64_t>& source_rows = workload.data.source_rows;
  for (int64_t& row : faulty) row = source_rows.empty() ? row : source_rows[row];
  return absl::StrJoin(faulty, ", ") + (cut ? ", ..." : "");
}

}  // namespace muster
