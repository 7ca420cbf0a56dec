#include "worker/job/restore.h"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <set>

#include <ATen/ops/empty.h>
#include <absl/crc/crc32c.h>
#include <absl/strings/str_join.h>

#include "common/base/random.h"
#include "common/base/status.h"
#include "common/protocol/identity.h"
#include "common/spec/job_length.h"
#include "common/spec/output_layout.h"
#include "common/storage/file_versions.h"
#include "common/storage/files.h"
#include "worker/base/allocate.h"
#include "worker/state/checkpoint/tensor_files.h"
#include "worker/state/finite.h"
#include "worker/workload/initial_weights.h"

namespace muster {
namespace {

// With the shapes of the tensors that a sharded state leaves out.
Snapshot AllViews(const TrainingState& state) {
  return state.View(state.partitions,
                    [](SlotId /*id*/, const FlatLayout::Entry& /*entry*/) { return at::Tensor(); });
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

absl::Status LoadBalance(const Lanes& lanes, const std::string& path, TrainingState& state) {
  MUSTER_ASSIGN_OR_RETURN(const std::string bytes,
                          ReadFile(path, std::numeric_limits<int32_t>::max()));
  stored::v1::Balance balance;
  if (!balance.ParseFromString(bytes) || balance.format_version() != 1) {
    return Refused(path, ": is not of format version 1, the only one that this release reads");
  }
  const stored::v1::Counters& counters = state.counters();
  bool fits = balance.lanes_size() == lanes.size();
  for (int index = 0; fits && index < lanes.size(); ++index) {
    const int64_t steps =
        counters.has_rounds() ? counters.rounds().partitions(index).steps() : counters.step();
    const int64_t in_epoch = lanes.StepsInEpoch(index, balance.lanes(index), steps);
    fits = in_epoch >= 0 && in_epoch <= StepsPerEpoch(lanes.shape(index));
  }
  if (!fits) return Refused(path, ": does not belong to the checkpoint's step");
  state.set_balance(std::move(balance));
  return absl::OkStatus();
}

// Reads the outer momentum, and whichever slots the file has of each partition.
absl::StatusOr<TensorSource::Fill> LoadRounds(const std::string& path, TrainingState& state) {
  MUSTER_ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(path));
  std::set<std::string> names;
  for (const TensorInfo& tensor : file.tensors()) names.insert(tensor.name);
  for (int partition = 0; partition < state.counters().rounds().partitions_size(); ++partition) {
    for (int slot = 0; slot < PartitionState::kSlots; ++slot) {
      const std::string prefix = PrefixOf(partition, slot);
      const auto first = names.lower_bound(prefix);
      if (first == names.end() || !first->starts_with(prefix)) continue;
      state.partitions[partition].slots[slot] =
          state.slots().empty()
              ? at::empty({state.layout().size()}, at::TensorOptions(at::kMeta).dtype(at::kFloat))
              : AllocateZeros(state.layout().size(), at::kFloat, at::kCPU);
    }
  }
  const std::vector<NamedTensor> tensors = AllViews(state).rounds;
  MUSTER_ASSIGN_OR_RETURN(TensorSource::Fill fill, LoadPart(path, tensors));
  auto next = state.partitions.begin();
  for (const NamedTensor& tensor : tensors) {
    if (!tensor.values.is_floating_point()) next++->second.updates = tensor.values.item<int64_t>();
  }
  return fill;
}

absl::StatusOr<TensorSource> LoadCheckpoint(const Workload& workload, const FoundCheckpoint& found,
                                            TrainingState& state, Notice notice) {
  const stored::v1::Manifest& manifest = found.manifest;
  const std::string& name = found.origin.empty() ? found.folder : found.origin;
  MUSTER_ASSIGN_OR_RETURN(const auto identity, workload.IdentityLike(manifest.identity(), notice));
  MUSTER_RETURN_IF_ERROR(At(name, CheckSameRun(AsPreciseAs(identity, manifest.identity()),
                                               "the job", manifest.identity(), "the checkpoint")));
  stored::v1::Counters counters = manifest.counters();
  if (!found.in_output) {
    // The best checkpoint so far stays behind in its own output.
    counters.mutable_standing()->clear_best_step();
    counters.mutable_earlier_standing()->clear_best_step();
  }
  state.set_counters(counters);
  if (workload.lanes != nullptr) {
    MUSTER_RETURN_IF_ERROR(
        LoadBalance(*workload.lanes, JoinPath(found.folder, layout::kBalance), state));
  }
  const Snapshot views = AllViews(state);
  TensorSource source{.checkpoint = found};
  if (manifest.job_uid() != workload.job_uid) {
    source.initial_crc32c = static_cast<uint32_t>(absl::ComputeCrc32c(manifest.job_uid()));
  }
  MUSTER_ASSIGN_OR_RETURN(source.model,
                          LoadPart(JoinPath(found.folder, layout::kModel), views.model));
  MUSTER_ASSIGN_OR_RETURN(
      source.optimizer, LoadPart(JoinPath(found.folder, layout::kOptimizerState), views.optimizer));

  if (counters.has_rounds()) {
    MUSTER_ASSIGN_OR_RETURN(source.rounds,
                            LoadRounds(JoinPath(found.folder, layout::kRoundsState), state));
  }
  notice(absl::StrCat("loaded step ", manifest.counters().step(), " from ", name));
  if (!counters.has_rounds() && !workload.spec.optimizer().schedule().has_cooldown() &&
      counters.step() >= TotalSteps(workload.spec, workload.schedule.steps_per_epoch())) {
    notice("the job's limit is reached already; raise epochs or max_steps to train on");
  }
  const double rate = workload.spec.optimizer().learning_rate();
  if (manifest.job_uid() != workload.job_uid && manifest.learning_rate() != rate) {
    notice(absl::StrCat("the learning rate changes from the checkpoint's ",
                        manifest.learning_rate(), " to the job's ", rate));
  }
  std::vector<double> weights;
  for (const auto& entry : workload.spec.data().mix()) weights.push_back(entry.weight());
  const auto& saved = counters.mix().weights();
  if (manifest.job_uid() != workload.job_uid && !saved.empty() &&
      !std::ranges::equal(saved, weights)) {
    notice(absl::StrCat("the weights of the mix change from the checkpoint's [",
                        absl::StrJoin(saved, ", "), "] to the job's [",
                        absl::StrJoin(weights, ", "), "]"));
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

absl::crc32c_t ChecksumOf(const NamedTensor& tensor) {
  const at::Tensor values = tensor.values.cpu().contiguous();
  return absl::ComputeCrc32c({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
}

absl::StatusOr<TensorSource> LoadWeights(const std::string& path, const TensorSource::Fill& fill,
                                         const Snapshot& views) {
  std::map<std::string, absl::crc32c_t> checksums;
  absl::crc32c_t of_all{0};
  for (NamedTensor tensor : views.model) {
    if (std::exchange(tensor.load, nullptr)) {
      tensor.values = AllocateZeros(tensor.values.numel(), tensor.values.scalar_type(), at::kCPU)
                          .view(tensor.values.sizes());
    }
    MUSTER_RETURN_IF_ERROR(fill(tensor));
    const absl::Status finite = CheckFinite({&tensor, 1});
    if (!finite.ok()) return Invalid(path, ": tensor ", finite.message());
    const absl::crc32c_t checksum = checksums[tensor.names.front()] = ChecksumOf(tensor);
    of_all = absl::ConcatCrc32c(of_all, checksum, tensor.values.nbytes());
  }
  // A sharded job reads its tensors a second time, when it cuts them.
  const auto fill_again = [path, fill, checksums](const NamedTensor& tensor) -> absl::Status {
    MUSTER_RETURN_IF_ERROR(fill(tensor));
    if (ChecksumOf(tensor) == checksums.at(tensor.names.front())) return absl::OkStatus();
    return Refused(path, ": was changed while it was read");
  };
  return TensorSource{.model = fill_again, .initial_crc32c = static_cast<uint32_t>(of_all)};
}

absl::StatusOr<TensorSource> LoadWeightsFile(const std::string& path, const Model& model,
                                             const Snapshot& views) {
  const FileVersions version({&path, 1});
  MUSTER_ASSIGN_OR_RETURN(const auto fill, IsFromMetaDevice(model) ? OpenInitialWeights(path, model)
                                                                   : FromFile(path, views.model));
  MUSTER_ASSIGN_OR_RETURN(TensorSource source, LoadWeights(path, fill, views));
  MUSTER_RETURN_IF_ERROR(version.CheckUnchanged());
  return source;
}

}  // namespace

absl::StatusOr<TensorSource> RestoreState(const Workload& workload,
                                          const std::optional<FoundCheckpoint>& found,
                                          TrainingState& state, Notice notice) {
  const v1::JobSpec& spec = workload.spec;
  if (found) {
    absl::StatusOr<TensorSource> source = LoadCheckpoint(workload, *found, state, notice);
    return found->manifest.job_uid() == workload.job_uid ? source : At("resume_from", source);
  }
  if (workload.lanes != nullptr) state.set_balance(workload.lanes->NewBalance());
  const Snapshot views = AllViews(state);
  if (const std::string& path = spec.model().initial_weights(); !path.empty()) {
    return At("model.initial_weights", LoadWeightsFile(path, workload.model, views));
  }
  if (const std::optional<Archive>& archive = workload.model.archive) {
    const std::string& path = spec.model().exported().path();
    return At("model.exported", LoadWeights(path, FromArchive(path, *archive), views));
  }
  return LoadWeights("the seed", FromSeed(workload), views);
}

}  // namespace muster
