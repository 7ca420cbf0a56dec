// The names in a job's `output` folder, which the coordinator and the workers share.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

namespace muster::layout {

inline constexpr std::string_view kModel = "model.safetensors";
// A large model is in shards, as Hugging Face has them, and this lists those.
inline constexpr std::string_view kModelIndex = "model.safetensors.index.json";
// The state_dict with the average of the weights. A checkpoint has that with the optimizer's state,
// under each parameter's name and the suffix.
inline constexpr std::string_view kAveragedModel = "ema.safetensors";
inline constexpr std::string_view kAverageSuffix = ".ema";
inline constexpr std::string_view kPreprocessing = "preprocessing.json";
inline constexpr std::string_view kOrder = "order.jsonl";
inline constexpr std::string_view kSummary = "summary.json";
inline constexpr std::string_view kMetrics = "metrics.jsonl";
inline constexpr std::string_view kValidation = "validation.jsonl";
// Copies of an exported model's archives, without their weights.
inline constexpr std::string_view kGraph = "muster-graph.pt2";
inline constexpr std::string_view kEvaluationGraph = "muster-graph.eval.pt2";
inline constexpr std::string_view kCheckpoints = "checkpoints";

// What a worker stages for the coordinator to publish, in that order, after any shards.
inline constexpr std::array kResultFiles = {kPreprocessing, kOrder,      kGraph, kEvaluationGraph,
                                            kAveragedModel, kModelIndex, kModel};

// Within a checkpoint's folder.
inline constexpr std::string_view kManifest = "manifest.json";
// What the worker leaves for the coordinator. The commit removes it.
inline constexpr std::string_view kUnconfirmed = "unconfirmed.binpb";
// An empty file: training went on from an earlier step, so a search passes this checkpoint over.
inline constexpr std::string_view kAbandoned = "abandoned";
// The job's spec, with which `muster eval` and `muster predict` read new data.
inline constexpr std::string_view kSpec = "job.json";
inline constexpr std::string_view kOptimizerState = "optimizer.safetensors";
inline constexpr std::string_view kRoundsState = "rounds.safetensors";
inline constexpr std::string_view kBalance = "balance.binpb";
// The files that a checkpoint may have in pieces.
inline constexpr std::array kTensorFiles = {kModel, kOptimizerState, kRoundsState};
inline constexpr std::string_view kTensorsSuffix = ".safetensors";

inline bool IsNumber(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

// Shards count from 1.
inline std::string ModelShard(int number, int shards) {
  return absl::StrFormat("model-%05d-of-%05d%s", number, shards, kTensorsSuffix);
}

inline bool IsModelShard(std::string_view name) {
  constexpr std::string_view kBetween = "-of-";
  if (!absl::ConsumePrefix(&name, "model-") || !absl::ConsumeSuffix(&name, kTensorsSuffix)) {
    return false;
  }
  const size_t between = name.find(kBetween);
  return between != std::string_view::npos && IsNumber(name.substr(0, between)) &&
         IsNumber(name.substr(between + kBetween.size()));
}

// One writer's pieces of `whole`, as in "model.3.safetensors".
inline std::string PieceFile(std::string_view whole, int writer) {
  return absl::StrCat(absl::StripSuffix(whole, kTensorsSuffix), ".", writer, kTensorsSuffix);
}

inline bool IsPieceFileOf(std::string_view name, std::string_view whole) {
  return absl::ConsumePrefix(&name, absl::StripSuffix(whole, kTensorsSuffix)) &&
         absl::ConsumePrefix(&name, ".") && absl::ConsumeSuffix(&name, kTensorsSuffix) &&
         IsNumber(name);
}

// Part of the name of everything temporary or per-job.
inline std::string Tag(std::string_view job_uid) { return std::string(job_uid.substr(0, 8)); }

// The coordinator creates this folder while the job lives. A worker that cannot see it does not
// share the disk.
inline std::string WorkFolder(std::string_view job_uid) { return ".muster-" + Tag(job_uid); }

// Where a generation puts the finished model, for the coordinator to publish.
inline std::string ResultFolder(std::string_view job_uid, int64_t generation) {
  return absl::StrCat(WorkFolder(job_uid), "/generation-", generation);
}

// In the work folder: an empty file that a worker leaves if it exits without the coordinator, which
// then need not wait for it.
inline std::string ExitMark(int64_t seat) { return absl::StrCat("exited-", seat); }

// Names sort by step. A seat reaches each step once, so no two writers share a name.
inline std::string CheckpointFolder(int64_t step, std::string_view job_uid, int64_t seat) {
  return absl::StrFormat("step-%012d-%s-%d", step, Tag(job_uid), seat);
}

// For a checkpoint that all members write. A later generation may try the same step again, while a
// member that was dropped is still writing.
inline std::string CheckpointFolder(int64_t step, std::string_view job_uid, int64_t seat,
                                    int64_t generation) {
  return absl::StrCat(CheckpointFolder(step, job_uid, seat), ".", generation);
}

// 0 for a checkpoint that one worker has written alone.
inline int64_t GenerationOfFolder(std::string_view name) {
  const size_t dot = name.find('.');
  int64_t generation = 0;
  const bool has_one = dot != std::string_view::npos && IsNumber(name.substr(dot + 1));
  return has_one && absl::SimpleAtoi(name.substr(dot + 1), &generation) ? generation : 0;
}

inline bool IsCheckpointFolder(std::string_view name) {
  constexpr std::string_view kPrefix = "step-";
  const size_t step_end = name.find_first_not_of("0123456789", kPrefix.size());
  return name.starts_with(kPrefix) && step_end == kPrefix.size() + 12 && name[step_end] == '-';
}

inline bool IsCheckpointFolderOf(std::string_view name, std::string_view job_uid) {
  return IsCheckpointFolder(name) && name.find("-" + Tag(job_uid) + "-") != std::string_view::npos;
}

inline bool IsCheckpointFolderOf(std::string_view name, std::string_view job_uid, int64_t seat) {
  if (GenerationOfFolder(name) > 0) name = name.substr(0, name.find('.'));
  return IsCheckpointFolder(name) && name.size() == CheckpointFolder(0, job_uid, seat).size() &&
         name.ends_with(absl::StrCat("-", Tag(job_uid), "-", seat));
}

// A job's frozen weights are in a folder beside its checkpoints, named after the first of those to
// need it. Its files are that name's pieces, so the name of a file says which folder has it.
inline constexpr std::string_view kFrozenPrefix = "frozen-";

inline std::string FrozenFolder(std::string_view checkpoint) {
  return absl::StrCat(kFrozenPrefix, absl::StripPrefix(checkpoint, "step-"));
}

// The inverse of FrozenFolder. Empty for any other name.
inline std::string CheckpointOfFrozenFolder(std::string_view name) {
  return absl::ConsumePrefix(&name, kFrozenPrefix) ? absl::StrCat("step-", name) : "";
}

inline std::string_view FolderOfFrozenFile(std::string_view name) {
  return name.substr(0, absl::StripSuffix(name, kTensorsSuffix).rfind('.'));
}

inline bool IsFrozenFile(std::string_view name) {
  const std::string_view folder = FolderOfFrozenFile(name);
  return IsCheckpointFolder(CheckpointOfFrozenFolder(folder)) && IsPieceFileOf(name, folder) &&
         name.find('/') == std::string_view::npos;
}

}  // namespace muster::layout
