#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "muster/stored/v1/checkpoint.pb.h"
#include "worker/data/job_data.h"
#include "worker/model/graph.h"
#include "worker/model/loss.h"
#include "worker/ordering/row_schedule.h"
#include "worker/state/training_state.h"

namespace muster {

// The part of a job that never changes while it runs. All devices share it.
struct Workload {
  static absl::StatusOr<std::unique_ptr<const Workload>> Load(const v1::JobSpec& job_spec,
                                                              const std::string& uid);
  Workload(v1::JobSpec job_spec, std::string uid, JobData job_data);

  // Settings that can be steered come from the generation, not from here.
  v1::JobSpec spec;
  std::string job_uid;
  JobData data;
  Graph graph;
  std::unique_ptr<Loss> loss;
  FlatLayout layout;
  RowSchedule schedule;
  stored::v1::Identity identity;
};

}  // namespace muster
