// The limits of this process's control groups, of version 2 or 1. Each is the tightest among its
// own group and the visible groups above it, or nothing if none has one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace muster {

// Returns the limit in cores. `root` is the folder that holds proc/ and sys/.
std::optional<double> CgroupCpuLimit(const std::filesystem::path& root);

// Returns the limit in bytes. Version 1 gives a huge number for no limit.
std::optional<int64_t> CgroupMemoryLimit(const std::filesystem::path& root);

}  // namespace muster
