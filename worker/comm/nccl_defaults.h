#pragma once

#include <string>
#include <vector>

namespace muster {

// The files from which NCCL takes those of its variables that the environment does not set.
std::vector<std::string> NcclConfigFiles();

// Sets variables of the environment, which NCCL reads once, at its first call. Values that are in
// the environment or in `config_files` win. `host` is the worker's peer address.
void SetNcclDefaults(const std::string& host, const std::vector<std::string>& config_files);

}  // namespace muster
