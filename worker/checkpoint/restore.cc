#include "worker/checkpoint/restore.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "common/files.h"
#include "common/identity.h"
#include "common/job_length.h"
#include "common/manifest.h"
#include "common/output_layout.h"
#include "common/random.h"
#include "common/status.h"
#include "worker/checkpoint/tensor_files.h"
#include "worker/device/allocate.h"
#include "worker/state/finite.h"

namespace muster {
namespace {

using Notice = absl::FunctionRef<void(const std::string&)>;

struct Found {
  std::string folder;
  stored::v1::Manifest manifest;
};

bool LooksLikeCheckpoint(const std::string& folder) {
  return Exists(JoinPath(folder, layout::kManifest)) ||
         layout::IsCheckpointFolder(std::filesystem::path(folder).filename().string());
}

// Among the checkpoints in `root`: those of one job, or with an empty uid those of any.
absl::StatusOr<std::optional<Found>> NewestWhole(const std::string& root,
                                                 const std::string& job_uid, Notice notice) {
  const auto pass_over = [&](const absl::Status& damage) {
    notice(absl::StrCat("passed over a checkpoint: ", damage.message()));
  };
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(root));
  std::vector<Found> candidates;
  for (const std::string& name : names) {
    const std::string folder = JoinPath(root, name);
    if (job_uid.empty() ? !LooksLikeCheckpoint(folder)
                        : !layout::IsCheckpointFolderOf(name, job_uid))
      continue;
    if (IsAbandoned(folder)) {
      pass_over(Refused(folder, ": training has since gone on from an earlier step"));
      continue;
    }
    auto manifest = ReadManifest(folder);
    // A later release's checkpoint is not damaged, and an older one is no substitute for it.
    if (absl::IsUnimplemented(manifest.status())) return manifest.status();
    if (manifest.ok()) {
      candidates.push_back({folder, *std::move(manifest)});
    } else {
      pass_over(manifest.status());
    }
  }
  std::ranges::stable_sort(candidates, std::greater(),
                           [](const Found& found) { return found.manifest.counters().step(); });
  for (const Found& found : candidates) {
    const absl::Status verified = VerifyFiles(found.folder, found.manifest);
    if (verified.ok()) return found;
    pass_over(verified);
  }
  return std::nullopt;
}

absl::StatusOr<Found> FindResumePoint(const std::string& path, Notice notice) {
  if (!IsFolder(path)) {
    return Invalid(
        path, Exists(path) ? " is a file; name a checkpoint's folder, or use model.initial_weights"
                           : " does not exist");
  }
  if (LooksLikeCheckpoint(path)) {
    MUSTER_ASSIGN_OR_RETURN(stored::v1::Manifest manifest, ReadManifest(path));
    MUSTER_RETURN_IF_ERROR(VerifyFiles(path, manifest));
    return Found{path, std::move(manifest)};
  }
  const std::string inner = JoinPath(path, layout::kCheckpoints);
  MUSTER_ASSIGN_OR_RETURN(std::optional<Found> newest,
                          NewestWhole(IsFolder(inner) ? inner : path, "", notice));
  if (!newest) return absl::NotFoundError(path + " holds no whole checkpoint");
  return *std::move(newest);
}

// With the shapes of the tensors that a sharded state leaves out.
Snapshot AllViews(const TrainingState& state) {
  return state.View(
      [](int /*buffer*/, const FlatLayout::Entry& /*entry*/) { return at::Tensor(); });
}

absl::StatusOr<TensorSource::Fill> FromFile(const std::string& path,
                                            std::span<const NamedTensor> tensors) {
  MUSTER_ASSIGN_OR_RETURN(TensorFile file, TensorFile::Open(path, tensors));
  return [file = std::move(file)](const NamedTensor& tensor) { return file.Fill(tensor); };
}

absl::StatusOr<TensorSource::Fill> LoadPart(const std::string& path,
                                            std::span<const NamedTensor> tensors) {
  MUSTER_ASSIGN_OR_RETURN(TensorSource::Fill fill, FromFile(path, tensors));
  for (const NamedTensor& tensor : tensors) {
    if (!tensor.load) MUSTER_RETURN_IF_ERROR(fill(tensor));
  }
  return fill;
}

absl::StatusOr<TensorSource> LoadCheckpoint(const Workload& workload, const Found& found,
                                            TrainingState& state, Notice notice) {
  const stored::v1::Manifest& manifest = found.manifest;
  MUSTER_RETURN_IF_ERROR(At(found.folder, CheckSameRun(workload.identity, "the job",
                                                       manifest.identity(), "the checkpoint")));
  const Snapshot views = AllViews(state);
  TensorSource source;
  MUSTER_ASSIGN_OR_RETURN(source.model,
                          LoadPart(JoinPath(found.folder, layout::kModel), views.model));
  MUSTER_ASSIGN_OR_RETURN(
      source.optimizer, LoadPart(JoinPath(found.folder, layout::kOptimizerState), views.optimizer));
  stored::v1::Counters counters = manifest.counters();
  if (!IsWithin(found.folder, workload.spec.output())) {
    // The best checkpoint so far stays behind in its own output.
    counters.mutable_standing()->clear_best_step();
    counters.mutable_earlier_standing()->clear_best_step();
  }
  state.set_counters(counters);

  notice(absl::StrCat("loaded step ", manifest.counters().step(), " from ", found.folder));
  if (manifest.counters().step() >=
      TotalSteps(workload.spec, workload.schedule.steps_per_epoch())) {
    notice("the job's limit is reached already; raise epochs or max_steps to train on");
  }
  const double rate = workload.spec.optimizer().learning_rate();
  if (manifest.job_uid() != workload.job_uid && manifest.learning_rate() != rate) {
    notice(absl::StrCat("the learning rate changes from the checkpoint's ",
                        manifest.learning_rate(), " to the job's ", rate));
  }
  return source;
}

TensorSource::Fill FromArchive(const std::string& path, const Archive& archive) {
  return [path, &archive](const NamedTensor& tensor) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const at::Tensor values,
                            At(path, archive.Read(archive.tensors().at(tensor.names.front()))));
    tensor.values.copy_(values);
    return absl::OkStatus();
  };
}

TensorSource::Fill FromSeed(const Workload& workload) {
  return [&workload](const NamedTensor& tensor) {
    const std::vector<GraphTensor>& all = workload.model.training.tensors;
    const auto parameter = std::ranges::find(all, tensor.names, &GraphTensor::names);
    Random random(RandomUse::kInitialWeights,
                  {workload.spec.seed(), static_cast<uint64_t>(parameter - all.begin())});
    const at::Tensor drawn = AllocateZeros(tensor.values.numel(), at::kFloat, at::kCPU);
    for (float& value : std::span(drawn.mutable_data_ptr<float>(), drawn.numel())) {
      value = static_cast<float>((2 * random.Uniform() - 1) * parameter->initial_bound);
    }
    tensor.values.copy_(drawn.view(parameter->shape));
    return absl::OkStatus();
  };
}

absl::StatusOr<TensorSource> LoadWeights(const std::string& path, const TensorSource::Fill& fill,
                                         const Snapshot& views) {
  for (NamedTensor tensor : views.model) {
    if (std::exchange(tensor.load, nullptr)) {
      tensor.values =
          AllocateZeros(tensor.values.numel(), at::kFloat, at::kCPU).view(tensor.values.sizes());
    }
    MUSTER_RETURN_IF_ERROR(fill(tensor));
    const absl::Status finite = CheckFinite({&tensor, 1});
    if (!finite.ok()) return Invalid(path, ": tensor ", finite.message());
  }
  return TensorSource{.model = fill};
}

}  // namespace

absl::StatusOr<TensorSource> RestoreState(const Workload& workload, TrainingState& state,
                                          Notice notice) {
  const v1::JobSpec& spec = workload.spec;
  MUSTER_ASSIGN_OR_RETURN(
      const std::optional<Found> own,
      NewestWhole(JoinPath(spec.output(), layout::kCheckpoints), workload.job_uid, notice));
  if (own) return LoadCheckpoint(workload, *own, state, notice);
  if (!spec.resume_from().empty()) {
    MUSTER_ASSIGN_OR_RETURN(const Found found,
                            At("resume_from", FindResumePoint(spec.resume_from(), notice)));
    return At("resume_from", LoadCheckpoint(workload, found, state, notice));
  }
  const Snapshot views = AllViews(state);
  if (const std::string& path = spec.model().initial_weights(); !path.empty()) {
    MUSTER_ASSIGN_OR_RETURN(const auto fill,
                            At("model.initial_weights", FromFile(path, views.model)));
    return At("model.initial_weights", LoadWeights(path, fill, views));
  }
  if (const std::optional<Archive>& archive = workload.model.archive) {
    const std::string& path = spec.model().exported().path();
    return At("model.exported", LoadWeights(path, FromArchive(path, *archive), views));
  }
  return LoadWeights("the seed", FromSeed(workload), views);
}

}  // namespace muster
