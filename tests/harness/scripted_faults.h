#pragma once

#include <functional>
#include <map>
#include <string>

namespace muster {

// By the names that a script gives them.
using FaultActions = std::map<std::string, std::function<void()>>;

// The whole of muster-worker, with scripted faults. MUSTER_FAULTS is a list of PHASE:STEP:ACTION,
// each of which fires once and says so on standard error. A step of "any" matches the first.
int RunFaultyWorker(int argc, char** argv, FaultActions more = {});

}  // namespace muster
