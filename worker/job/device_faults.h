// A device-side assert or a hardware fault ruins a CUDA context for the life of its process. Such a
// worker would fail every later job, so it says why and exits, to be started again.
#pragma once

#include "worker/job/worker_setup.h"

namespace muster {

// Returns only if all devices are sound. A fault that the model caused fails the job. After any
// other, the job goes on as after any loss of a worker.
void ExitOnDeviceFault(const WorkerSetup& setup);

// In a ruined context LibTorch throws even from destructors. This makes std::terminate check the
// devices first. `setup` must last as long as the process.
void ExitOnDeviceFaultAtTerminate(const WorkerSetup* setup);

}  // namespace muster
