#pragma once

#include <utility>

#include <absl/status/statusor.h>
#include <arrow/result.h>

namespace muster {

inline absl::Status FromArrow(const arrow::Status& status) {
  if (status.ok()) return absl::OkStatus();
  if (!status.IsIOError()) return absl::InvalidArgumentError(status.message());
  // The detail holds the system's reason, such as a full disk.
  const auto& detail = status.detail();
  return absl::FailedPreconditionError(status.message() + (detail ? " " + detail->ToString() : ""));
}

template <typename T>
absl::StatusOr<T> FromArrow(arrow::Result<T> result) {
  if (!result.ok()) return FromArrow(result.status());
  return std::move(result).ValueUnsafe();
}

}  // namespace muster
