// Files on their way between the coordinator and a worker that shares no disk with it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "muster/protocol/v1/parameter_relay.pb.h"

namespace muster {

// The names under which a job's inputs travel.
inline constexpr std::string_view kArchiveName = "model.pt2";
inline constexpr std::string_view kEvaluationArchiveName = "model.eval.pt2";
inline constexpr std::string_view kInitialWeightsName = "initial_weights.safetensors";

// Where muster.export puts the evaluation graph that an archive names.
inline std::string EvaluationArchiveBeside(const std::string& archive) {
  return std::filesystem::path(archive).replace_extension(".eval.pt2");
}

// UNAVAILABLE if `send` returns false.
absl::Status SendFile(const std::string& path, std::string_view name,
                      absl::FunctionRef<bool(protocol::v1::FilePiece)> send);

// Writes the files in `folder`. `next` returns null after the last piece. Refuses a name that is
// not that of one of a job's files. UNAVAILABLE: an object was cut short, and is not written.
absl::Status ReceiveFiles(const std::string& folder,
                          absl::FunctionRef<const protocol::v1::FilePiece*()> next);

}  // namespace muster
