#include "worker/step/read_ahead.h"

#include <span>
#include <vector>

#include "worker/data/remote_rows.h"

namespace muster {

void ReadAhead(const DeviceContext& context, int64_t step) {
  constexpr int kStepsAhead = 4;
  const RemoteRows* remote = context.workload.data.train->remote();
  if (remote == nullptr) return;
  const int devices = context.collective.size();
  const int shares = context.cut.virtual_devices > 0 ? context.cut.virtual_devices : devices;
  StepRows chosen;
  for (int ahead = 0; ahead <= kStepsAhead && context.rows(step + ahead, chosen); ++ahead) {
    const std::vector<Pass> passes =
        PassesOfShares(context.workload.passes, std::ssize(chosen.rows), context.collective.rank(),
                       devices, shares);
    if (passes.empty()) continue;
    remote->Prefetch(
        Part(std::span(chosen.rows), {passes.front().rows.begin, passes.back().rows.end}));
  }
}

}  // namespace muster
