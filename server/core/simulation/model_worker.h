#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "muster/protocol/v1/session.pb.h"
#include "server/core/simulation/model_shards.h"

namespace muster::simulation {

inline constexpr double kStepSeconds = 0.05;

// A worker that follows the protocol, with no threads and no tensors. The simulation decides when
// it acts.
class ModelWorker {
 public:
  ModelWorker(const std::string& name, uint64_t incarnation);

  const protocol::v1::Hello& hello() const { return hello_; }
  const protocol::v1::Report& report() const { return report_; }
  const protocol::v1::Assignment& assignment() const { return plan_.assignment(); }
  const stored::v1::Generation& generation() const { return generation_; }
  const std::optional<State>& state() const { return state_; }
  ModelShards& shards() { return shards_; }
  bool exited() const { return plan_.exit(); }
  bool training() const { return report_.phase() == protocol::v1::Report::TRAINING; }
  bool wants_stop() const { return assignment().stop() || report_.draining(); }
  bool wants_restore() const;
  // Whether it is in the seat that its plan names.
  bool Seated() const;
  // The request that it should answer with a checkpoint now, or 0.
  int64_t OwedCheckpoint() const;

  void OnSessionStart() { plan_.set_sequence(0); }
  void OnPlan(protocol::v1::Plan plan);
  // Holds every line and note that is not acknowledged, since any report may be lost.
  protocol::v1::Report NextReport();
  void Drain() { report_.set_draining(true); }

  // Takes one action towards its assignment.
  void Act();
  void Adopt(State state);
  void ApplyStep();
  void Validate();
  // Returns the report that the checkpoint holds, whose one note is about it.
  protocol::v1::Report WriteCheckpoint(bool fails);
  void OnResultFailed() { report_.set_output_error("the disk is full"); }
  void EndGeneration(const std::string& error, const std::string& result);

 private:
  protocol::v1::Hello hello_;
  protocol::v1::Plan plan_;
  protocol::v1::Report report_;
  stored::v1::Generation generation_;
  std::optional<State> state_;
  ModelShards shards_;
  int64_t last_note_ = 0;
  int64_t answered_ = 0;
};

}  // namespace muster::simulation
