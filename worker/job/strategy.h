#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "worker/job/shard_store.h"
#include "worker/job/worker_setup.h"
#include "worker/state/checkpoint/tensor_piece.h"
#include "worker/step/step_engine.h"
#include "worker/workload/topology.h"

namespace muster {

// What a worker's devices have in common during one generation.
struct GenerationContext {
  const WorkerSetup& setup;
  // It changes only to put a site's rows on the common scale.
  Workload& workload;
  const stored::v1::Generation& generation;
  const Topology& topology;
  std::stop_token abort;
  // On the first device.
  TrainingState& state;
  // Null unless the generation trains with a balancing ordering.
  OrderLink* order_link;
  // How many local steps this seat has skipped, in all its generations.
  std::atomic<int64_t>& skipped_steps;

  // For long work between two steps: shows that it goes on, and fails if it should not.
  absl::Status KeepGoing() const {
    setup.mailbox.PostActivity();
    return abort.stop_requested() ? GroupAborted() : absl::OkStatus();
  }
};

// What one trainer contributes to a checkpoint of a state that no trainer holds whole.
struct StatePart {
  // It connects all of the job's trainers, and the job's first has rank 0.
  Channel channel;
  int trainers;
  // Those of all trainers together hold each element of the state once. A trainer may have none.
  std::vector<TensorPiece> pieces;
  stored::v1::Counters counters;
  // As in Snapshot. Only the first trainer's is used.
  std::shared_ptr<const stored::v1::Balance> balance;
};

// What the training loop drives on one thread: a device's steps, or a worker's rounds. The methods
// that can fail communicate, so the trainers of a generation all call them in the same order.
class Trainer {
 public:
  using Flags = absl::FunctionRef<StopSaveFlags(int64_t step)>;
  using UseSnapshot = absl::FunctionRef<absl::Status(const Snapshot&)>;

  virtual ~Trainer() = default;

  virtual const stored::v1::Counters& counters() const = 0;
  virtual void set_counters(const stored::v1::Counters& counters) = 0;
  virtual int64_t epoch() const = 0;
  // Whether it is the one that speaks for its worker, and the first one of the whole job.
  virtual bool is_first_of_worker() const = 0;
  virtual bool is_first_of_job() const = 0;
  virtual bool LimitReached() const = 0;
  virtual bool ValidationIsDue() const = 0;

  // Comes before any training, and may be left out if there is to be none.
  virtual absl::Status Open() = 0;
  // Takes one step or round, and posts its metrics. `flags` says whether this trainer wants to stop
  // or save after a step, and the result whether any does. After an error the state is as it was.
  virtual absl::StatusOr<StopSaveFlags> Advance(Flags flags) = 0;
  // Takes `slot` for the weights: 0, or that of their average.
  virtual absl::StatusOr<v1::Validation> Validate(int slot) = 0;
  // Before a checkpoint or a stop, takes a balancing ordering's scans so far into the state.
  virtual absl::Status RefreshOrders() = 0;
  // Calls `use` on the job's first trainer, with the whole state.
  virtual absl::Status WithWholeSnapshot(UseSnapshot use) = 0;
  // Set on all trainers or on none. If it is, they write checkpoints together.
  virtual std::optional<StatePart> OwnPart() { return std::nullopt; }
  // Has `wait` called on this thread before the memory of that part's pieces next changes.
  virtual void BeforeNextUpdate(const std::function<void()>& wait) { wait(); }
  // Returns the flat weights that the job would end with, or nothing if they are the state's.
  virtual absl::StatusOr<at::Tensor> ResultWeights() { return at::Tensor(); }
};

// Returns the trainer of one device of a synchronous job. Both contexts must outlive it.
std::unique_ptr<Trainer> MakeStepTrainer(const GenerationContext& context,
                                         const DeviceContext& device,
                                         stored::v1::Counters counters);

// Runs `loop` on the trainer of one device of an averaging job with groups.
absl::Status RunGroupTrainer(const GenerationContext& shared, const DeviceContext& device,
                             absl::FunctionRef<absl::Status(Trainer&)> loop);

// The part of one generation that differs between jobs whose devices move in step and those
// whose workers only meet after a round. All workers call
// its methods in this order.
class Strategy {
 public:
  virtual ~Strategy() = default;

  // Brings the state up to the donor's, if the generation has one.
  virtual absl::Status CatchUp(const HealPlan& plan) = 0;
  // Moves the shards or the partitions to where they are to be trained.
  virtual absl::Status Place() = 0;
  // Runs `loop` on each of the worker's trainers at once.
  virtual absl::Status Run(absl::FunctionRef<absl::Status(Trainer&)> loop) = 0;
};

// All arguments must outlive the result. `shards` is null unless the job is sharded, and
// `own_group` unless its groups need connections of their own.
std::unique_ptr<Strategy> MakeSynchronous(const GenerationContext& context, Group& all,
                                          Group* own_group, ShardStore* shards);
std::unique_ptr<Strategy> MakeAveraged(const GenerationContext& context, Transport& transport);

}  // namespace muster
