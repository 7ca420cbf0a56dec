#include "worker/step/read_ahead.h"

#include <span>
#include <vector>

#include "worker/data/image_rows.h"
#include "worker/data/remote_rows.h"

namespace muster {

void ReadAhead(const DeviceContext& context, int64_t step) {
  const RemoteRows* remote = context.workload.data.train->remote();
  const ImageRows* images = context.workload.data.train->images();
  if (remote == nullptr && images == nullptr) return;
  const int steps_ahead = images != nullptr ? 2 : 4;
  const int devices = context.collective.size();
  const int shares = context.cut.virtual_devices > 0 ? context.cut.virtual_devices : devices;
  StepRows chosen;
  for (int ahead = 0; ahead <= steps_ahead && context.rows(step + ahead, chosen); ++ahead) {
    const std::vector<Pass> passes =
        PassesOfShares(context.workload.passes, std::ssize(chosen.rows), context.collective.rank(),
                       devices, shares);
    if (passes.empty()) continue;
    const std::span<const int64_t> rows =
        Part(std::span(chosen.rows), {passes.front().rows.begin, passes.back().rows.end});
    images != nullptr ? images->Prefetch(rows, chosen.epoch) : remote->Prefetch(rows);
  }
}

}  // namespace muster
