// The coordinator as the keeper of a job's files, for workers that share no disk with it.
#pragma once

#include <cstdint>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "muster/protocol/v1/parameter_relay.pb.h"
#include "muster/v1/job.pb.h"

namespace muster {

absl::Status SendJobFiles(const v1::Job& job, protocol::v1::DownloadRequest::Files files,
                          absl::FunctionRef<bool(const protocol::v1::DownloadResponse&)> send);

// Stores a checkpoint or the frozen weights of `seat`, or the result of the job's latest
// generation, as `folder` in the output. As on a shared disk, it counts only once it is committed.
absl::Status ReceiveJobFiles(const v1::Job& job, int64_t seat, const std::string& folder,
                             absl::FunctionRef<const protocol::v1::FilePiece*()> next);

}  // namespace muster
