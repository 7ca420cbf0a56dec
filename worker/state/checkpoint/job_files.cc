#include "worker/state/checkpoint/job_files.h"

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "common/storage/job_roots.h"

namespace muster {
namespace {

absl::Status CheckWorkFolder(const v1::JobSpec& spec, const std::string& job_uid,
                             const std::string& worker) {
  MUSTER_ASSIGN_OR_RETURN(const FileFacts work,
                          At("output: worker " + worker,
                             Examine(JoinPath(spec.output(), layout::WorkFolder(job_uid)))));
  if (work.is_folder()) return absl::OkStatus();
  return Refused("output: worker ", worker, " cannot see the folder that the coordinator made in ",
                 spec.output(), "; they must share that ",
                 IsObjectAddress(spec.output()) ? "object store" : "disk");
}

// The JobFiles of a worker that reads and writes the job's output itself.
class SharedJobFiles final : public JobFiles {
 public:
  SharedJobFiles(v1::JobSpec spec, std::string job_uid, std::string worker)
      : spec_(std::move(spec)), job_uid_(std::move(job_uid)), worker_(std::move(worker)) {}

  const v1::JobSpec& spec() const override { return spec_; }
  absl::StatusOr<std::optional<FoundCheckpoint>> FindStart(Notice notice) override {
    // An output that is not mounted looks like one without checkpoints.
    MUSTER_RETURN_IF_ERROR(CheckWorkFolder(spec_, job_uid_, worker_));
    MUSTER_ASSIGN_OR_RETURN(auto found, FindCheckpoint(spec_, job_uid_, notice));
    MUSTER_RETURN_IF_ERROR(CheckWorkFolder(spec_, job_uid_, worker_));
    return found;
  }
  absl::Status Deliver(const std::string& /*folder*/) override { return absl::OkStatus(); }
  bool Holds(const std::string& folder) const override {
    const absl::StatusOr<FileFacts> facts = Examine(JoinPath(spec_.output(), folder));
    return !facts.ok() || facts->exists();
  }

 private:
  v1::JobSpec spec_;
  std::string job_uid_;
  std::string worker_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<JobFiles>> OpenSharedJobFiles(const v1::JobSpec& spec,
                                                             const std::string& job_uid,
                                                             const std::string& worker) {
  MUSTER_RETURN_IF_ERROR(AdmitOutput(spec));
  MUSTER_RETURN_IF_ERROR(CheckWorkFolder(spec, job_uid, worker));
  return std::make_unique<SharedJobFiles>(spec, job_uid, worker);
}

}  // namespace muster
