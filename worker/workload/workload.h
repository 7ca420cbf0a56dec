#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "muster/stored/v1/checkpoint.pb.h"
#include "worker/data/loader/job_data.h"
#include "worker/data/order/by_length.h"
#include "worker/data/order/lanes.h"
#include "worker/data/order/passes.h"
#include "worker/data/order/row_schedule.h"
#include "worker/model/executor/layer_runner.h"
#include "worker/model/loss.h"
#include "worker/model/metric_plan.h"
#include "worker/model/model.h"
#include "worker/model/sketch/sketch_plan.h"
#include "worker/optim/optimizer.h"
#include "worker/optim/parameter_groups.h"
#include "worker/state/flat_layout.h"
#include "worker/workload/site.h"

namespace muster {

// The part of a job that never changes while it runs. All devices share it.
struct Workload {
  // `own_site` must outlive it.
  static absl::StatusOr<std::unique_ptr<Workload>> Load(const v1::JobSpec& job_spec,
                                                        const std::string& uid,
                                                        const Site& own_site);
  Workload(v1::JobSpec job_spec, std::string uid, Model job_model, JobData job_data);

  RunOptions Options(at::Device device, bool training, NodeObserver* observer = nullptr) const;
  // Unset unless the rows differ in length, and a step's may be reordered and regrouped.
  std::optional<LengthRule> LengthRuleOn(at::Device device) const;
  // Whether the rows are sequences of tokens, which may then be counted. Sites count none.
  bool has_tokens() const;
  int64_t CountTokens(std::span<const int64_t> rows) const;
  // Reads private data again, on the scale of all sites, unless it is on that. Before training
  // only.
  absl::Status UsePooledMoments(std::vector<Moments> moments);
  // Between generations only. Unset unless a mapped file has been written to since it was read.
  // Then it reads the data again, and returns why the generation has broken. FAILED_PRECONDITION:
  // the rows are no longer the job's.
  std::optional<absl::Status> ReloadChangedData();
  // Returns `identity` in a form that can be compared with a checkpoint's. If that one knows its
  // rows by their values, and this job by the versions of its objects, this reads all of them.
  absl::StatusOr<stored::v1::Identity> IdentityLike(
      const stored::v1::Identity& saved, absl::FunctionRef<void(const std::string&)> notice) const;

  // Settings that can be steered come from the generation, not from here.
  v1::JobSpec spec;
  std::string job_uid;
  Model model;
  JobData data;
  // For the outputs of the evaluation graph, and of the training graph.
  std::unique_ptr<Loss> loss;
  std::unique_ptr<Loss> training_loss;
  MetricPlan metrics;
  std::unique_ptr<Optimizer> optimizer;
  FlatLayout layout;
  RowSchedule schedule;
  // These two serve a balancing ordering. Under any other, `lanes` is null.
  SketchPlan sketch;
  std::unique_ptr<Lanes> lanes;
  PassRule passes;
  // Empty unless the optimizer is Muon.
  std::vector<Matrix> matrices;
  std::vector<GroupRange> groups;
  stored::v1::Identity identity;
  // What the job's owner should know.
  std::vector<std::string> notices;
  // Whether the host has room for a copy of the training state, beside all that the job needs.
  bool room_for_state_copy = true;
  const Site* site = nullptr;
  std::vector<Moments> pooled;
};

}  // namespace muster
