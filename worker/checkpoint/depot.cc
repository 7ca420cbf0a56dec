#include "worker/checkpoint/depot.h"

#include "common/files.h"
#include "common/output_layout.h"
#include "common/status.h"

namespace muster {
namespace {

class SharedDepot final : public Depot {
 public:
  SharedDepot(v1::JobSpec spec, std::string job_uid)
      : spec_(std::move(spec)), job_uid_(std::move(job_uid)) {}

  const v1::JobSpec& spec() const override { return spec_; }
  absl::StatusOr<std::optional<FoundCheckpoint>> FindStart(Notice notice) override {
    return FindCheckpoint(spec_, job_uid_, notice);
  }
  absl::Status Deliver(const std::string& /*folder*/) override { return absl::OkStatus(); }
  bool Holds(const std::string& folder) const override {
    return Exists(JoinPath(spec_.output(), folder));
  }

 private:
  v1::JobSpec spec_;
  std::string job_uid_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Depot>> OpenSharedDepot(const v1::JobSpec& spec,
                                                       const std::string& job_uid,
                                                       const std::string& worker) {
  if (!IsFolder(JoinPath(spec.output(), layout::WorkFolder(job_uid)))) {
    return Refused("output: worker ", worker,
                   " cannot see the folder that the coordinator made in ", spec.output(),
                   "; they must share that disk");
  }
  return std::make_unique<SharedDepot>(spec, job_uid);
}

}  // namespace muster
