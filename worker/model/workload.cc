#include "worker/model/workload.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include "common/status.h"
#include "worker/model/built_in.h"
#include "worker/optim/optimizer.h"

namespace muster {

absl::StatusOr<std::unique_ptr<const Workload>> Workload::Load(const v1::JobSpec& job_spec,
                                                               const std::string& uid) {
  MUSTER_ASSIGN_OR_RETURN(JobData job_data, LoadJobData(job_spec));
  return std::make_unique<const Workload>(job_spec, uid, std::move(job_data));
}

Workload::Workload(v1::JobSpec job_spec, std::string uid, JobData job_data)
    : spec(std::move(job_spec)),
      job_uid(std::move(uid)),
      data(std::move(job_data)),
      graph(BuiltInGraph(spec.model(), data.preprocessing.inputs(), data.preprocessing.outputs())),
      loss(MakeLoss(spec.loss())),
      layout(graph.parameters, MomentNames(spec.optimizer())),
      schedule(spec, data.rows_per_file) {
  identity.set_model(graph.description + " with " +
                     absl::AsciiStrToLower(v1::Loss_Name(spec.loss())));
  identity.set_optimizer(OptimizerKind(spec.optimizer()));
  identity.set_data(
      absl::StrFormat("%d training rows with checksum %08x", data.train->rows(), data.crc32c));
  identity.set_order(schedule.Description());
}

}  // namespace muster
