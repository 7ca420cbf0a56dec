#pragma once

#include <algorithm>
#include <string_view>

#include <absl/strings/ascii.h>

#include "common/base/status.h"

namespace muster {

inline absl::Status CheckWorkerName(std::string_view name) {
  constexpr size_t kMaxLength = 128;
  const auto allowed = [](char letter) {
    return absl::ascii_isalnum(letter) || letter == '-' || letter == '_' || letter == '.';
  };
  if (!name.empty() && name.size() <= kMaxLength && std::ranges::all_of(name, allowed)) {
    return absl::OkStatus();
  }
  return Invalid("a worker's name is 1 to ", kMaxLength, " letters, digits, '-', '_' and '.'");
}

}  // namespace muster
