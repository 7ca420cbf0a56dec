#include "worker/job/save.h"

#include <algorithm>

#include <absl/crc/crc32c.h>
#include <absl/strings/str_join.h>
#include <c10/util/accumulate.h>

#include "common/base/proto_json.h"
#include "common/base/status.h"
#include "common/formats/frozen_files.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "worker/state/checkpoint/tensor_files.h"

namespace muster {
namespace {

absl::Status SaveBytes(const std::string& folder, std::string_view name, const std::string& bytes,
                       stored::v1::Manifest& manifest) {
  stored::v1::Manifest::File& file = *manifest.add_files();
  file.set_name(name);
  file.set_size_bytes(std::ssize(bytes));
  file.set_crc32c(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
  return WriteFile(JoinPath(folder, name), bytes);
}

absl::Status SaveFrozenOnce(const Workload& workload, std::vector<NamedTensor> model,
                            const std::string& checkpoint, stored::v1::Manifest& manifest) {
  if (!FrozenFilesOf(manifest).empty()) return absl::OkStatus();
  std::erase_if(model, [](const NamedTensor& it) { return it.role != TensorRole::kFixed; });
  const std::string name = layout::FrozenFolder(checkpoint);
  const std::string folder = CheckpointPath(workload, name);
  MUSTER_RETURN_IF_ERROR(CreateOutputFolder(workload, folder));
  MUSTER_ASSIGN_OR_RETURN(*manifest.add_files(),
                          WriteTensors(folder, layout::PieceFile(name, 0), model, {}));
  return absl::OkStatus();
}

// Buffers and frozen weights are the model's own, as in PyTorch's AveragedModel.
std::vector<NamedTensor> AveragedModel(const Snapshot& snapshot) {
  std::map<std::string, const NamedTensor*> slots;
  for (const NamedTensor& tensor : snapshot.optimizer) slots[tensor.names.front()] = &tensor;
  std::vector<NamedTensor> model = snapshot.model;
  for (NamedTensor& tensor : model) {
    if (tensor.role != TensorRole::kTrained) continue;
    const NamedTensor& average = *slots.at(absl::StrCat(tensor.names[0], layout::kAverageSuffix));
    tensor.values = average.values;
    tensor.load = average.load;
  }
  return model;
}

absl::Status WriteOrders(const Workload& workload, const Snapshot& snapshot, Append append) {
  const RowSchedule& schedule = workload.schedule;
  const stored::v1::Counters& counters = snapshot.counters;
  const auto order_of = [&](int partition, int64_t epoch) {
    if (workload.lanes == nullptr) return schedule.OrderOf(partition, epoch);
    const int lane = partition % workload.lanes->size();
    return workload.lanes->OrdersOf(lane, snapshot.balance->lanes(lane), epoch)
        ->at(partition - lane);
  };
  const auto has_begun = [&](int partition, int64_t epoch) {
    if (!counters.has_rounds()) return epoch * schedule.steps_per_epoch() < counters.step();
    return epoch * schedule.StepsPerEpochOf(partition) <
           counters.rounds().partitions(partition).steps();
  };
  const auto format_row = [&](std::string* text, int64_t row) {
    absl::StrAppend(text, workload.data.SourceRow(row));
  };
  // An epoch of a large table does not fit in memory, so it is written step by step.
  const auto write_steps = [&](int partition, int64_t epoch, std::string& text) {
    constexpr size_t kPieceBytes = 1 << 20;
    const int64_t steps = schedule.StepsPerEpochOf(partition);
    std::vector<int64_t> rows;
    for (int64_t step = 0; step < steps; ++step) {
      schedule.RowsOf(partition, epoch * steps + step, rows);
      absl::StrAppend(&text, step > 0 ? "," : "", absl::StrJoin(rows, ",", format_row));
      if (text.size() >= kPieceBytes) MUSTER_RETURN_IF_ERROR(append(std::exchange(text, {})));
    }
    return absl::OkStatus();
  };
  for (int64_t epoch = 0;; ++epoch) {
    std::string lines;
    for (int partition = 0; partition < workload.spec.data().partitions(); ++partition) {
      if (!has_begun(partition, epoch)) continue;
      absl::StrAppend(&lines, R"({"epoch":)", epoch, R"(,"partition":)", partition, R"(,"rows":[)");
      if (workload.data.block_rows > 0) {
        MUSTER_RETURN_IF_ERROR(write_steps(partition, epoch, lines));
      } else {
        lines += absl::StrJoin(order_of(partition, epoch), ",", format_row);
      }
      lines += "]}\n";
    }
    if (lines.empty()) return absl::OkStatus();
    MUSTER_RETURN_IF_ERROR(append(lines));
  }
}

}  // namespace

std::string CheckpointPath(const Workload& workload, std::string_view name) {
  return JoinPath(JoinPath(workload.spec.output(), layout::kCheckpoints), name);
}

int64_t ChangingBytes(const Workload& workload) {
  return workload.layout.size() * workload.layout.slots() * int64_t{sizeof(float)};
}

// A few constant buffers should not cost a checkpoint its plain model.safetensors.
bool StoresFrozenApart(const Workload& workload) {
  constexpr int64_t kLeastBytes = 1 << 20;
  int64_t bytes = 0;
  for (const GraphTensor& tensor : workload.model.training.tensors) {
    if (tensor.role != TensorRole::kFixed || !tensor.in_state_dict) continue;
    bytes +=
        c10::multiply_integers(tensor.shape) * static_cast<int64_t>(at::elementSize(tensor.type));
  }
  return bytes >= std::max(kLeastBytes, ChangingBytes(workload) / 10);
}

// Nothing in it depends on the time or the job's name, so equal runs give equal files.
TensorMetadata ModelMetadata(const Workload& workload, int64_t step) {
  return {{"format", "pt"},
          {"muster_format_version", "1"},
          {"model", workload.identity.model()},
          {"step", absl::StrCat(step)}};
}

absl::Status CreateOutputFolder(const Workload& workload, const std::string& folder) {
  // A worker that thaws after its job has ended must not litter what may be another's output now.
  MUSTER_ASSIGN_OR_RETURN(
      const FileFacts work,
      Examine(JoinPath(workload.spec.output(), layout::WorkFolder(workload.job_uid))));
  if (!work.is_folder()) {
    return Refused(workload.spec.output(), " no longer holds this job's work folder");
  }
  return CreateFolders(folder);
}

absl::Status SaveCheckpoint(const Workload& workload, const Snapshot& snapshot,
                            const std::string& name, const FaultHook& fault_hook,
                            stored::v1::Manifest& manifest) {
  const std::string folder = CheckpointPath(workload, name);
  const int64_t step = snapshot.counters.step();
  MUSTER_RETURN_IF_ERROR(CreateOutputFolder(workload, folder));
  std::vector<NamedTensor> model = snapshot.model;
  std::string model_file(layout::kModel);
  if (StoresFrozenApart(workload)) {
    MUSTER_RETURN_IF_ERROR(SaveFrozenOnce(workload, model, name, manifest));
    std::erase_if(model, [](const NamedTensor& it) { return it.role == TensorRole::kFixed; });
    model_file = layout::PieceFile(layout::kModel, 0);
  }
  MUSTER_ASSIGN_OR_RETURN(*manifest.add_files(),
                          WriteTensors(folder, model_file, model, ModelMetadata(workload, step)));
  if (fault_hook) fault_hook(Phase::kCheckpoint, step);
  MUSTER_ASSIGN_OR_RETURN(*manifest.add_files(),
                          WriteTensors(folder, layout::kOptimizerState, snapshot.optimizer, {}));
  if (snapshot.counters.has_rounds()) {
    MUSTER_ASSIGN_OR_RETURN(*manifest.add_files(),
                            WriteTensors(folder, layout::kRoundsState, snapshot.rounds, {}));
  }
  return SaveSmallFiles(workload, snapshot.balance.get(), folder, manifest);
}

absl::Status SaveSmallFiles(const Workload& workload, const stored::v1::Balance* balance,
                            const std::string& folder, stored::v1::Manifest& manifest) {
  MUSTER_RETURN_IF_ERROR(
      SaveBytes(folder, layout::kPreprocessing, ToJson(workload.data.preprocessing), manifest));
  MUSTER_RETURN_IF_ERROR(SaveBytes(folder, layout::kSpec, ToJson(workload.spec), manifest));
  for (const auto& [name, bytes] : workload.model.graph_files) {
    MUSTER_RETURN_IF_ERROR(SaveBytes(folder, name, bytes, manifest));
  }
  if (balance == nullptr) return absl::OkStatus();
  return SaveBytes(folder, layout::kBalance, balance->SerializeAsString(), manifest);
}

void RemoveCheckpointFiles(const Workload& workload, const std::string& name) {
  // Several workers may do this at once, and a file that another has just removed is an error.
  constexpr int kTries = 3;
  for (const std::string& folder : {name, layout::FrozenFolder(name)}) {
    for (int tries = 0; tries < kTries; ++tries) {
      if (Remove(CheckpointPath(workload, folder)).ok()) break;
    }
  }
}

absl::Status SaveResult(const Workload& workload, const Snapshot& snapshot,
                        const std::string& folder) {
  MUSTER_RETURN_IF_ERROR(CreateOutputFolder(workload, folder));
  const TensorMetadata metadata = ModelMetadata(workload, snapshot.counters.step());
  MUSTER_RETURN_IF_ERROR(WriteModel(folder, snapshot.model, metadata));
  if (workload.layout.average_slot()) {
    MUSTER_RETURN_IF_ERROR(
        WriteTensors(folder, layout::kAveragedModel, AveragedModel(snapshot), metadata).status());
  }
  MUSTER_RETURN_IF_ERROR(
      WriteFile(JoinPath(folder, layout::kPreprocessing), ToJson(workload.data.preprocessing)));
  for (const auto& [name, bytes] : workload.model.graph_files) {
    MUSTER_RETURN_IF_ERROR(WriteFile(JoinPath(folder, name), bytes));
  }
  if (!workload.spec.record_order()) return absl::OkStatus();
  return StreamToFile(JoinPath(folder, layout::kOrder),
                      [&](Append append) { return WriteOrders(workload, snapshot, append); });
}

}  // namespace muster
