#pragma once

#include "worker/base/fault_hook.h"

namespace muster {

// The whole of muster-worker. Once the worker has started, this ends the process itself.
int RunWorkerDaemon(int argc, char** argv, FaultHook fault_hook);

}  // namespace muster
