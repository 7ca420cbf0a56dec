#pragma once

#include <memory>

#include "worker/device/step_queue.h"
#include "worker/step/step_engine.h"

namespace muster {

// ReplicatedEngine with the next step always queued before the host learns how this one went. The
// host assumes an ordinary step. After any other, the device holds back what was queued, and the
// host drops it. A step that the device cannot apply by itself is run again as ReplicatedEngine
// would.
std::unique_ptr<StepEngine> MakeQueuedEngine(const DeviceContext& context,
                                             std::unique_ptr<StepQueue> queue);

}  // namespace muster
