#pragma once

#include <string>

namespace muster {

// Sets variables of the environment, which NCCL reads once, at its first call. The user's own
// values win. `host` is the worker's peer address.
void SetNcclDefaults(const std::string& host);

}  // namespace muster
