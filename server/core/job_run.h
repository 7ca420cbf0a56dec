#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/spec/strategy_kind.h"
#include "server/core/job_journal.h"
#include "server/core/job_output.h"
#include "server/core/placement/roster.h"
#include "server/core/spec_update.h"
#include "server/core/speed_advice.h"

namespace muster {

// Where a job stands in the queue, from which its status message is made.
struct PlaceInQueue {
  // How many workers it could have now, and their names if they are sites.
  int64_t offered = 0;
  std::set<std::string> offered_sites;
  // The job that must have them first, if any.
  std::string behind;
};

// Steers one job from its creation to its end. Whatever happens to it, a failure, a join, a drain,
// a pause or a new setting, takes one path: the generation ends, its members report their steps,
// the newest whole state wins, and a new generation starts from it.
//
// Inputs only record facts. `Advance` draws the conclusions, from one or from many.
class JobRun {
 public:
  JobRun(stored::v1::JobRecord record, Context* context);
  JobRun(const JobRun&) = delete;
  JobRun& operator=(const JobRun&) = delete;

  const v1::Job& job() const { return journal_.job(); }
  const stored::v1::JobRecord& record() const { return journal_.record(); }
  const Roster& roster() const { return roster_; }
  // The record with the seats in it.
  stored::v1::JobRecord RecordToStore() const;
  // What users see, with the events numbered above `after_event`.
  v1::Job View(int64_t after_event) const;
  // What it waits for, or why it failed.
  const std::string& message() const;
  // These two count from the start of the coordinator.
  int64_t workers_lost() const { return workers_lost_; }
  int64_t checkpoints() const { return output_.checkpoints(); }
  // Returns the seat's plan, in which only the assignment is filled in.
  WorkerPlan PlanFor(const Seat& seat) const;
  bool has_sites() const { return job().spec().data().has_private_(); }

  // How many more workers it needs to train, and how many more it could use.
  int WorkersNeeded() const;
  int WorkersWanted() const;
  bool Accepts(const protocol::v1::Hello& worker) const;
  // Whether, with no seats, it may accept other workers than most jobs would.
  bool IsChoosy() const { return has_sites() || !barred_.empty(); }
  // Whether it is certain that no worker holds the job's state.
  bool IsStateless() const { return IsStill() && Holder() == nullptr; }
  // Whether a worker has tried to send the weights since that request, or none can.
  bool HasAnsweredForWeights(int64_t request) const;
  // Unset until the request is answered.
  std::optional<absl::Status> CheckpointAnswer(int64_t request) const;

  void AddSeat(const protocol::v1::Hello& worker);
  // The worker's process may still be alive. If it was a member, its seat is kept for it until the
  // job goes on without it.
  void OnContactLost(const std::string& worker, const std::string& cause);
  // Gives a worker that has just joined the pool the seat kept for it. Returns whether it got one.
  bool Readmit(const protocol::v1::Hello& worker);
  void Drain(const std::string& worker);
  void OnReport(const std::string& worker, const protocol::v1::Report& report);
  void OnOutputDone(const OutputTask& task, const absl::Status& status);
  void SetPlaceInQueue(PlaceInQueue place) { place_ = std::move(place); }
  // Whether it holds workers that do not train, and could let them go without losing anything.
  bool CanYield() const;
  // Whether it has held them for so long that any job may have them.
  bool HasIdledLong() const;
  // Saves the state and lets all workers go, so that another job can have them.
  void Yield() { yielding_ = true; }
  // Whether it holds workers, and could stop and let them go without losing anything.
  bool CanBePreempted() const;
  // How many workers it could give up and still train.
  int WorkersToSpare() const;
  // Whether the worker has a seat, and is not about to leave it.
  bool Keeps(const std::string& worker) const;
  // Lets these workers go at a step boundary, for `other`. If none is named, it yields them all.
  void Preempt(const v1::Job& other, const std::vector<std::string>& workers);
  // The coordinator was not listening, so the time since the last activity proves nothing.
  void ForgiveSilence();

  absl::Status Pause();
  absl::Status Resume();
  absl::Status Cancel();
  absl::Status Update(const v1::JobSpec& values, const std::vector<std::string>& paths);
  // Lets the rate fall to 0 in `steps` steps, from the one at which the workers stop.
  absl::Status Cooldown(int64_t steps);
  absl::StatusOr<int64_t> RequestCheckpoint();
  absl::StatusOr<int64_t> RequestWeights();

  void Advance();

 private:
  // What all seats are told. A change means new plans for all.
  struct Orders {
    int64_t generation = 0;
    bool train = false;
    bool stop = false;
    int64_t restorer = 0;
    int64_t writer = 0;
    int64_t checkpoint_request = 0;
    int64_t weights_request = 0;
    bool operator==(const Orders&) const = default;
  };

  // A member that is out of contact, and may come back with its state.
  struct Absence {
    Seat seat;
    absl::Time since;
    // Until then it is awaited even if the others have the whole state.
    absl::Time expected_until = absl::InfinitePast();
    // It counts as a crash if it does not come back.
    bool may_have_crashed = false;
  };

  enum class Purpose : uint8_t { kTrain, kHandOver, kSnapshot };

  bool sharded() const { return Shards(job().spec()); }
  // Whether no single seat holds all of the state.
  bool scattered() const { return sharded() || Averages(job().spec()); }

  // The following methods are in job_run.cc.
  // Whether no worker trains or can apply another step.
  bool IsStill() const;
  void End(v1::Job::State state, const std::string& message);
  void PublishResult();
  bool weights_wanted() const { return weights_requested_ > weights_answered_; }
  // Why the output cannot be written or read; empty if it can.
  std::string OutputError() const;
  void UpdateOrders();
  void PassOnLog(const protocol::v1::Report& report, Seat& seat);
  void UpdateAdvice();

  // The following methods are in job_seats.cc.
  // Whether it has workers, but is paused or has too few.
  bool HoldsIdleWorkers() const;
  // Whether a checkpoint could take the place of its workers.
  bool CanLetGo() const;
  bool HasSeat(int64_t id) const;
  int StayingSeats() const;
  void OpenSeat(Seat& seat);
  void Release(const std::string& worker);
  // Takes the seat away for good.
  void OnWorkerLost(const std::string& worker, const std::string& cause);
  // Takes the seat away too, but does not suspect a crash.
  void RemoveLostSeat(const std::string& worker, const std::string& cause);
  // How a newcomer's model or data differs from the job's.
  absl::Status CheckInputs(const Seat& seat, const Seat* reference) const;
  void RejectUnfitSeats();
  // A job that cannot save its state keeps its workers, and trains on.
  void CallOffYielding();

  // The following methods are in job_failures.cc.
  // The job ends in failure once its state is saved.
  void Fail(const std::string& message);
  // Whether the job itself can be what took the seat's worker away.
  bool MayHaveCrashed(const Seat& seat) const;
  void CountCrash(const Seat* holder);
  // Ends a job that cannot go on. Returns what it waits for until then; empty if it can go on.
  std::string GiveUpIfHopeless(const Seat* holder);

  // The following methods are in job_absences.cc.
  bool IsWorthWaitingFor(const Seat& seat) const;
  // Gives up on those that the job can do without or has waited for in vain, and names the rest.
  // Without a holder, it then waits until the checkpoints that they have left are committed.
  std::string AwaitAbsentMembers();
  void GiveUpOn(const std::string& worker);

  // The following methods are in job_commands.cc.
  absl::Status RequireSteerable() const;
  void Accept(SpecUpdate update);

  // The following methods are in job_generations.cc.
  void SuperviseGeneration();
  void Break(const std::string& cause);
  // Returns what the job waits for; empty if it started a generation.
  std::string PrepareGeneration();
  std::string AwaitMembers();
  void ReleaseLeavers();
  void RecordPause();
  // Has the job's cooldown begin at this step, unless it has begun or there is none.
  void StartCooldown(int64_t step);
  void ApplyUpdates(int64_t step);
  std::string AwaitWorkers() const;
  // Why no generation may train now; empty if one may.
  std::string ReasonToWait() const;
  // Starts an errand if a checkpoint or the weights are wanted, and no one worker can give them.
  void GatherIfAsked(const Seat& holder);
  void ChooseRestorer();
  void StartGeneration(const Seat& holder, Purpose purpose);
  void AnnounceGeneration(int64_t steps_lost);

  // The following methods are in job_shards.cc.
  // A seat at the newest step at which the whole state exists; null if there is none.
  const Seat* Holder() const;
  bool CanHandOver() const;
  void ForgetFragments();

  // The following methods are in job_partitions.cc.
  // Settles the number of partitions: the spec's, or else one for each device or group of the first
  // seats.
  void FixPartitions();
  int LeastWorkers() const;
  bool HasItsData(const protocol::v1::Hello& worker) const;
  // Whether only empty sites are ready, and another may come.
  bool AwaitsSiteWithRows() const;
  // The end of a message about missing workers.
  std::string SitesWanted() const;

  Context* context_;
  JobJournal journal_;
  JobOutput output_{&journal_};
  Roster roster_;
  // By worker name. It is empty before anything follows from the roster's newest step, so an absent
  // worker's state never competes with one that came later.
  std::map<std::string, Absence> absent_;
  Orders orders_;
  // While the orders say to train: an encoded plan that holds only the packed generation, and the
  // ranks of its members.
  std::shared_ptr<const std::string> generation_plan_;
  std::map<int64_t, int> rank_of_seat_;
  std::string waiting_for_;
  PlaceInQueue place_;
  bool yielding_ = false;
  SpeedAdvice advice_;
  // Under a balancing ordering, it must regroup to give the order server its state back.
  int64_t generation_before_restart_ = 0;
  // Processes that cannot serve this job, and until when.
  std::map<uint64_t, absl::Time> barred_;
  absl::Time last_activity_;
  absl::Time break_time_;
  // Since when it has held idle workers.
  absl::Time idle_since_ = absl::InfiniteFuture();
  // Generations in a row that broke, with all their workers alive, before doing a step.
  int fruitless_generations_ = 0;
  absl::Time fruitless_since_;
  // The newest seat that may have crashed since the last generation began; 0 if none.
  int64_t suspect_seat_ = 0;
  int64_t seats_at_last_crash_ = 0;
  int64_t checkpoints_at_last_crash_ = 0;
  // When a seat was last lost for good. Its worker may have written a checkpoint until then.
  absl::Time last_loss_;
  int64_t weights_requested_ = 0;
  int64_t weights_answered_ = 0;
  int64_t workers_lost_ = 0;
};

}  // namespace muster
