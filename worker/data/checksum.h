#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "worker/data/dataset.h"

namespace muster {

// The CRC32C of each row's fields in turn. `check` may refuse each block of rows before it is
// gathered.
absl::StatusOr<uint32_t> ChecksumRows(
    const Dataset& examples, absl::FunctionRef<absl::Status(std::span<const int64_t>)> check =
                                 [](std::span<const int64_t>) { return absl::OkStatus(); });

template <typename T>
std::string_view BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

}  // namespace muster
