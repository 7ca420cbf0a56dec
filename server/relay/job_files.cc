#include "server/relay/job_files.h"

#include <map>
#include <set>
#include <vector>

#include <absl/strings/strip.h>

#include "common/base/status.h"
#include "common/formats/checkpoint_search.h"
#include "common/formats/file_pieces.h"
#include "common/formats/frozen_files.h"
#include "common/formats/weight_shards.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"

namespace muster {
namespace {

using protocol::v1::DownloadRequest;
using protocol::v1::DownloadResponse;
using protocol::v1::FilePiece;

struct Source {
  std::string_view field;
  std::string path;
};

// By the names under which they travel.
using Sources = std::map<std::string, Source>;

absl::StatusOr<Sources> FindStart(const v1::Job& job, DownloadResponse& first) {
  MUSTER_ASSIGN_OR_RETURN(
      const std::optional<FoundCheckpoint> found,
      FindCheckpoint(job.spec(), job.uid(), [&](const auto& text) { first.add_notices(text); }));
  if (!found) {
    if (IsShardIndex(job.spec().model().initial_weights())) {
      return Invalid("model.initial_weights: sites get it as one file; join its shards into one");
    }
    return Sources{{std::string(kInitialWeightsName),
                    {"model.initial_weights", job.spec().model().initial_weights()}}};
  }
  first.set_checkpoint(found->folder);
  first.set_in_output(found->in_output);
  const bool unconfirmed = found->state == CommitState::kUnconfirmed;
  std::vector<std::string> names = {
      std::string(unconfirmed ? layout::kUnconfirmed : layout::kManifest)};
  for (const auto& file : found->manifest.files()) names.push_back(file.name());
  Sources sources;
  for (const std::string& name : names) {
    MUSTER_ASSIGN_OR_RETURN(std::string path, PathOfFile(found->folder, name));
    sources[name] = {"the checkpoint", std::move(path)};
  }
  return sources;
}

absl::Status CheckMayWrite(const v1::Job& job, int64_t seat, std::string_view folder) {
  if (folder == layout::ResultFolder(job.uid(), job.generation())) return absl::OkStatus();
  const bool is_inside = absl::ConsumePrefix(&folder, absl::StrCat(layout::kCheckpoints, "/"));
  const auto is_own = [&](std::string_view name) {
    return is_inside && layout::IsCheckpointFolderOf(name, job.uid(), seat);
  };
  if (is_own(folder)) return absl::OkStatus();
  if (!is_own(layout::CheckpointOfFrozenFolder(folder))) {
    return absl::AbortedError("that folder is not this seat's to write");
  }
  const std::string root = JoinPath(job.spec().output(), layout::kCheckpoints);
  MUSTER_ASSIGN_OR_RETURN(const std::set<std::string> in_use,
                          FrozenFoldersInUse(root, job.uid(), /*unless_linked=*/false));
  if (!in_use.contains(std::string(folder))) return absl::OkStatus();
  return Refused(JoinPath(root, folder), " is committed already");
}

}  // namespace

absl::Status SendJobFiles(const v1::Job& job, DownloadRequest::Files files,
                          absl::FunctionRef<bool(const DownloadResponse&)> send) {
  const v1::Model::Exported& exported = job.spec().model().exported();
  std::string evaluation = exported.evaluation_path();
  if (evaluation.empty() && !exported.path().empty()) {
    const std::string beside = EvaluationArchiveBeside(exported.path());
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, At("model.exported", Examine(beside)));
    if (facts.exists()) evaluation = beside;
  }
  Sources sources = {{std::string(kArchiveName), {"model.exported", exported.path()}},
                     {std::string(kEvaluationArchiveName), {"model.exported", evaluation}}};
  DownloadResponse response;
  if (files == DownloadRequest::START) {
    MUSTER_ASSIGN_OR_RETURN(sources, FindStart(job, response));
  }
  if (!send(response)) return absl::CancelledError("");
  response.Clear();
  for (const auto& [name, source] : sources) {
    if (source.path.empty()) continue;
    MUSTER_RETURN_IF_ERROR(At(source.field, SendFile(source.path, name, [&](FilePiece piece) {
                                *response.mutable_piece() = std::move(piece);
                                return send(response);
                              })));
  }
  return absl::OkStatus();
}

absl::Status ReceiveJobFiles(const v1::Job& job, int64_t seat, const std::string& folder,
                             absl::FunctionRef<const FilePiece*()> next) {
  MUSTER_RETURN_IF_ERROR(CheckMayWrite(job, seat, folder));
  const std::string path = JoinPath(job.spec().output(), folder);
  MUSTER_ASSIGN_OR_RETURN(const FileFacts manifest, Examine(JoinPath(path, layout::kManifest)));
  if (manifest.exists()) return Refused(path, " is committed already");
  bool has_manifest = false;
  absl::Status status = ReceiveFiles(path, [&] {
    const FilePiece* piece = next();
    has_manifest = piece != nullptr &&
                   (piece->name() == layout::kManifest || piece->name() == layout::kUnconfirmed);
    return has_manifest ? nullptr : piece;
  });
  if (has_manifest) status = Invalid("only the coordinator writes a manifest");
  // On a full disk, the pieces would keep it full. After a broken call, the next may be writing.
  if (!status.ok() && !absl::IsUnavailable(status)) Remove(path).IgnoreError();
  return status;
}

}  // namespace muster
