#pragma once

#include <functional>
#include <memory>

#include "worker/strategy/fault_hook.h"

namespace muster {

class Backend;

// Lets tests change what the devices do. Empty in the product.
using BackendHook = std::function<std::unique_ptr<Backend>(std::unique_ptr<Backend>)>;

// The whole of muster-worker. Once the worker has started, this ends the process itself.
int RunWorkerDaemon(int argc, char** argv, FaultHook fault_hook,
                    const BackendHook& backend_hook = {});

}  // namespace muster
