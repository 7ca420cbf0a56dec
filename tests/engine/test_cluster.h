#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/core/placement/roster.h"
#include "worker/base/fault_hook.h"
#include "worker/job/participant.h"

namespace muster {

// A worker throws on entering this phase of this step, which breaks its generation.
struct Fault {
  int worker;
  Phase phase;
  int64_t step;
};

// Runs one job on workers that are threads of this process, and stands in for their coordinator.
// All from the participant down is the product's, with Gloo over loopback.
class TestCluster {
 public:
  // `fields` are in protobuf's text format, and go over those of a small job on a table.
  // `devices` has a count for each worker.
  TestCluster(const std::string& fields, const std::vector<int>& devices);
  TestCluster(const TestCluster&) = delete;
  TestCluster& operator=(const TestCluster&) = delete;
  ~TestCluster();

  // Runs a generation of these workers until the job has `steps`. If none of them holds the whole
  // state, the first one restores it. Returns the first error of any, and checks that the fault
  // has fired.
  absl::Status Train(const std::vector<int>& members, int64_t steps,
                     std::optional<Fault> fault = std::nullopt);
  // The worker forgets all that it holds.
  void Restart(int worker);
  // In all later generations, the sources of `data.mix` have these weights once `step` is done.
  void SteerMix(int64_t step, const std::vector<double>& weights) { mix_changes_[step] = weights; }

  // All parameters of the latest result, one after another.
  std::vector<float> weights() const;
  stored::v1::Counters counters(int worker) const;
  // How often a state was made or read from files.
  int restores() const { return restores_; }

 private:
  struct Worker;

  Roster RosterOf(const std::vector<int>& members) const;
  stored::v1::Generation Plan(const std::vector<int>& members, int64_t steps);

  v1::JobSpec spec_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::shared_ptr<KeyStore> store_;
  std::optional<Fault> fault_;
  std::atomic<bool> fired_ = false;
  int64_t generations_ = 0;
  int restores_ = 0;
  std::string result_;
  std::map<int64_t, std::vector<double>> mix_changes_;
};

}  // namespace muster
