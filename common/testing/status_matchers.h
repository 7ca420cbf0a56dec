#pragma once

#include <string>
#include <utility>

#include <absl/log/absl_check.h>
#include <absl/status/statusor.h>
#include <gmock/gmock.h>

namespace muster {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER(IsOk, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

MATCHER_P(FailsWith, text, "") {
  *result_listener << StatusOf(arg);
  return !StatusOf(arg).ok() && StatusOf(arg).message().find(text) != std::string::npos;
}

// For set-up that cannot fail unless the test itself is wrong.
template <typename T>
T Must(absl::StatusOr<T> result) {
  ABSL_CHECK_OK(result.status());
  return *std::move(result);
}

}  // namespace muster
