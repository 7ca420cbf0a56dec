// Arrow's S3 file system, set up from the standard AWS_* variables.
#pragma once

#include <memory>

#include <absl/status/statusor.h>
#include <arrow/filesystem/type_fwd.h>
#include <arrow/result.h>

namespace muster {

// Starts the AWS SDK, so a process calls it once, and only if it needs it. Sends no request.
absl::StatusOr<std::shared_ptr<arrow::fs::FileSystem>> MakeS3Client();

// Names the server and, for the usual failures, the way out. One cause always gives one text.
arrow::Status ExplainS3(const arrow::Status& status);

template <typename T>
arrow::Result<T> ExplainS3(arrow::Result<T> result) {
  if (result.ok()) return result;
  return ExplainS3(result.status());
}

}  // namespace muster
