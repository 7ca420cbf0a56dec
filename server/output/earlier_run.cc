#include "server/output/earlier_run.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "common/base/status.h"
#include "common/formats/manifest.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "server/tensorboard/event_log.h"

namespace muster {
namespace {

constexpr int64_t kMaxSummaryBytes = 16 << 20;

// The files by which other runs show that they have trained in `output`.
absl::StatusOr<std::vector<std::string>> FilesOfOtherRuns(const std::string& output,
                                                          const std::string& job_uid) {
  std::vector<std::string> paths;
  MUSTER_ASSIGN_OR_RETURN(const bool owns_result, OwnsResult(output, job_uid));
  if (!owns_result) paths.push_back(JoinPath(output, layout::kSummary));
  const std::string checkpoints = JoinPath(output, layout::kCheckpoints);
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(checkpoints));
  for (const std::string& name : names) {
    if (!layout::IsCheckpointFolder(name) || layout::IsCheckpointFolderOf(name, job_uid)) continue;
    const std::string folder = JoinPath(checkpoints, name);
    MUSTER_ASSIGN_OR_RETURN(const CommitState state, CommitStateOf(folder));
    if (state == CommitState::kCommitted) paths.push_back(JoinPath(folder, layout::kManifest));
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> events, EventFiles(output));
  std::ranges::copy_if(events, std::back_inserter(paths), [&](const std::string& path) {
    return !path.ends_with(layout::Tag(job_uid));
  });
  return paths;
}

// Whether the job's initial weights are the shards in its own output.
bool StartsFromShards(const v1::JobSpec& spec) {
  const std::string& weights = spec.model().initial_weights();
  return IsWithin(weights, JoinPath(spec.output(), layout::kModelIndex)) ||
         (IsWithin(weights, JoinPath(spec.output(), layout::kModel)) && !Exists(weights));
}

// The paths that this job would replace.
absl::StatusOr<std::vector<std::string>> Leftovers(const v1::JobSpec& spec) {
  // The model comes first: a refusal names it, and without it a half-cleared run is no result.
  std::vector<std::string_view> results = {layout::kModel, layout::kSummary};
  std::ranges::remove_copy(layout::kResultFiles, std::back_inserter(results), layout::kModel);
  std::vector<std::string> paths;
  for (const std::string_view name : results) {
    const std::string path = JoinPath(spec.output(), name);
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
    if (facts.exists()) paths.push_back(path);
  }
  if (StartsFromShards(spec)) {
    std::erase(paths, JoinPath(spec.output(), layout::kModelIndex));
  } else {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> files, ListFolder(spec.output()));
    for (const std::string& name : files) {
      if (layout::IsModelShard(name)) paths.push_back(JoinPath(spec.output(), name));
    }
  }
  // A run that resumes in place keeps its checkpoints and adds to its logs.
  const std::string checkpoints = JoinPath(spec.output(), layout::kCheckpoints);
  if (IsWithin(spec.resume_from(), checkpoints) || (IsWithin(spec.resume_from(), spec.output()) &&
                                                    IsWithin(spec.output(), spec.resume_from()))) {
    // A model that it started from is no sign of a finished run.
    std::erase(paths, spec.model().initial_weights());
    return paths;
  }

  for (const std::string_view name : {layout::kMetrics, layout::kValidation}) {
    const std::string path = JoinPath(spec.output(), name);
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
    const bool empty = facts.kind == FileFacts::kFile && facts.size == 0;
    if (facts.exists() && !empty) paths.push_back(path);
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> events, EventFiles(spec.output()));
  paths.insert(paths.end(), events.begin(), events.end());
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(checkpoints));
  for (const std::string& name : names) {
    if (layout::IsCheckpointFolder(name)) paths.push_back(JoinPath(checkpoints, name));
  }
  // A checkpoint that the job starts from may need its frozen weights.
  if (IsWithin(spec.model().initial_weights(), checkpoints)) return paths;
  for (const std::string& name : names) {
    const bool is_frozen = layout::IsCheckpointFolder(layout::CheckpointOfFrozenFolder(name));
    if (is_frozen) paths.push_back(JoinPath(checkpoints, name));
  }
  return paths;
}

}  // namespace

absl::Status CheckOutput(const v1::JobSpec& spec) {
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, At("output", Examine(spec.output())));
  if (facts.exists() && !facts.is_folder()) {
    return Refused("output: ", spec.output(), " is a file, not a folder");
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> paths, At("output", Leftovers(spec)));
  if (paths.empty() || spec.overwrite()) return absl::OkStatus();
  return Refused("output: ", paths.front(),
                 " exists from an earlier run; choose another output, "
                 "or replace that run with --overwrite (`overwrite: true` in the job)");
}

absl::Status ClearOutput(const v1::JobSpec& spec) {
  MUSTER_RETURN_IF_ERROR(CheckOutput(spec));
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> paths, Leftovers(spec));
  for (const std::string& path : paths) {
    if (!IsWithin(spec.model().initial_weights(), path)) MUSTER_RETURN_IF_ERROR(Remove(path));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> OwnsResult(const std::string& output, const std::string& job_uid) {
  const auto text = ReadFile(JoinPath(output, layout::kSummary), kMaxSummaryBytes);
  if (absl::IsFailedPrecondition(text.status())) return text.status();
  return text.ok() && text->find(job_uid) != std::string::npos;
}

absl::Status CheckNoLaterRun(const std::string& output, const std::string& job_uid,
                             absl::Time since) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> paths, FilesOfOtherRuns(output, job_uid));
  for (const std::string& path : paths) {
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
    if (!facts.exists() || facts.modified <= since) continue;
    return absl::AlreadyExistsError(
        absl::StrCat("another run has since written ", path,
                     "; move its files away, or fetch this job's weights and cancel it"));
  }
  return absl::OkStatus();
}

}  // namespace muster
