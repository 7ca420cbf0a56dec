#include "worker/job/save.h"

#include <absl/crc/crc32c.h>
#include <absl/strings/str_join.h>

#include "common/base/proto_json.h"
#include "common/base/status.h"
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

// Nothing in the model's file depends on the time or the job's name, so equal runs give equal
// files.
absl::Status SaveModel(const Workload& workload, const Snapshot& snapshot,
                       const std::string& folder, stored::v1::Manifest& manifest) {
  // A worker that thaws after its job has ended must not litter what may be another's output now.
  MUSTER_ASSIGN_OR_RETURN(
      const FileFacts work,
      Examine(JoinPath(workload.spec.output(), layout::WorkFolder(workload.job_uid))));
  if (!work.is_folder()) {
    return Refused(workload.spec.output(), " no longer holds this job's work folder");
  }
  MUSTER_RETURN_IF_ERROR(CreateFolders(folder));
  const TensorMetadata metadata = {{"format", "pt"},
                                   {"muster_format_version", "1"},
                                   {"model", workload.identity.model()},
                                   {"step", absl::StrCat(snapshot.counters.step())}};
  MUSTER_ASSIGN_OR_RETURN(*manifest.add_files(),
                          WriteTensors(folder, layout::kModel, snapshot.model, metadata));

  return SaveBytes(folder, layout::kPreprocessing, ToJson(workload.data.preprocessing), manifest);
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
  for (int64_t epoch = 0;; ++epoch) {
    std::string lines;
    for (int partition = 0; partition < workload.spec.data().partitions(); ++partition) {
      if (!has_begun(partition, epoch)) continue;
      absl::StrAppend(&lines, R"({"epoch":)", epoch, R"(,"partition":)", partition, R"(,"rows":[)",
                      absl::StrJoin(order_of(partition, epoch), ",", format_row), "]}\n");
    }
    if (lines.empty()) return absl::OkStatus();
    MUSTER_RETURN_IF_ERROR(append(lines));
  }
}

}  // namespace

absl::Status SaveCheckpoint(const Workload& workload, const Snapshot& snapshot,
                            const std::string& folder, const FaultHook& fault_hook,
                            stored::v1::Manifest& manifest) {
  const absl::Status status = [&]() -> absl::Status {
    MUSTER_RETURN_IF_ERROR(SaveModel(workload, snapshot, folder, manifest));
    if (fault_hook) fault_hook(Phase::kCheckpoint, snapshot.counters.step());
    MUSTER_ASSIGN_OR_RETURN(*manifest.add_files(),
                            WriteTensors(folder, layout::kOptimizerState, snapshot.optimizer, {}));
    MUSTER_RETURN_IF_ERROR(SaveBytes(folder, layout::kSpec, ToJson(workload.spec), manifest));
    for (const auto& [name, bytes] : workload.model.graph_files) {
      MUSTER_RETURN_IF_ERROR(SaveBytes(folder, name, bytes, manifest));
    }
    if (snapshot.balance != nullptr) {
      MUSTER_RETURN_IF_ERROR(
          SaveBytes(folder, layout::kBalance, snapshot.balance->SerializeAsString(), manifest));
    }
    if (!snapshot.counters.has_rounds()) return absl::OkStatus();
    MUSTER_ASSIGN_OR_RETURN(*manifest.add_files(),
                            WriteTensors(folder, layout::kRoundsState, snapshot.rounds, {}));
    return absl::OkStatus();
  }();
  // On a full disk, the pieces would keep it full.
  if (!status.ok()) Remove(folder).IgnoreError();
  return status;
}

absl::Status SaveResult(const Workload& workload, const Snapshot& snapshot,
                        const std::string& folder) {
  stored::v1::Manifest unused;
  MUSTER_RETURN_IF_ERROR(SaveModel(workload, snapshot, folder, unused));
  for (const auto& [name, bytes] : workload.model.graph_files) {
    MUSTER_RETURN_IF_ERROR(WriteFile(JoinPath(folder, name), bytes));
  }
  if (!workload.spec.record_order()) return absl::OkStatus();
  return StreamToFile(JoinPath(folder, layout::kOrder),
                      [&](Append append) { return WriteOrders(workload, snapshot, append); });
}

}  // namespace muster
