#pragma once

#include <CLI/CLI.hpp>
#include <absl/status/status.h>

namespace muster {

struct StorageOptions {};

inline void AddStorageOptions(CLI::App& /*app*/, StorageOptions& /*options*/) {}
inline absl::Status UseStorage(const StorageOptions& /*options*/) { return absl::OkStatus(); }

}  // namespace muster
