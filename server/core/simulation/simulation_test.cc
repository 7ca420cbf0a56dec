// Runs the core against model workers over a network that loses, repeats and reorders messages,
// with kills, freezes, restarts, a failing output and steering, and checks what must hold whatever
// happens.
#include <deque>
#include <map>
#include <random>
#include <ranges>
#include <set>

#include <gtest/gtest.h>

#include "common/base/proto_time.h"
#include "common/spec/job_spec.h"
#include "common/testing/status_matchers.h"
#include "server/core/cluster.h"
#include "server/core/simulation/model_output.h"
#include "server/core/simulation/model_worker.h"

namespace muster::simulation {
namespace {

constexpr int kSchedules = 3000;
constexpr int kWorkers = 4;
constexpr int kSteps = 25;
constexpr int kStormyTurns = 120;
constexpr int kCalmTurns = 600;
constexpr absl::Duration kTurn = absl::Milliseconds(100);
constexpr Timeouts kTimeouts{
    .heartbeat = absl::Seconds(1), .stall = absl::Seconds(3), .rejoin = absl::Seconds(20)};
constexpr const char* kJob = "job";
constexpr const char* kJobUid = "uid";
// A job of a higher priority, which only holds its workers.
constexpr const char* kRival = "rival";

enum class Stage : uint8_t { kHeal, kReshard, kCommit, kStep };

struct Hazards {
  // Without them, no process hangs, or ends before it has saved its state.
  bool deaths = true;
  bool rivals = false;
};

// What the schedules have had, so that a test can tell that they have tried something.
struct Coverage {
  std::map<v1::Event::Kind, int> events;
  int exact_goodputs = 0;
};

struct StepTimes {
  absl::Time first_start = absl::InfiniteFuture();
  absl::Time last_end;

  void Add(absl::Time end) {
    first_start = std::min(first_start, end - absl::Seconds(kStepSeconds));
    last_end = end;
  }
};

struct Host {
  ModelWorker worker;
  bool connected = false;
  int frozen_turns = 0;
  // Its heartbeats go on.
  bool stuck = false;
  // The generation in whose group it has met the others.
  int64_t joined = 0;
  // What that group does next.
  Stage stage = Stage::kStep;
  std::vector<protocol::v1::Plan> plans;
  std::vector<protocol::v1::Report> reports;
  // By the step that it has taken in its seat, and when it began the first.
  std::map<int64_t, StepTimes> times;
};

class Simulation {
 public:
  Simulation(int seed, const v1::Strategy& strategy, Hazards hazards)
      : random_(seed),
        deaths_(hazards.deaths),
        rivals_(hazards.rivals),
        sharded_(strategy.has_sharded()),
        redundancy_(strategy.sharded().redundancy() > 0) {
    for (int index = 0; index < kWorkers; ++index) hosts_.push_back(NewHost(index));
    Restart();
    v1::JobSpec spec;
    spec.set_name(kJob);
    spec.mutable_model()->mutable_linear();
    spec.set_loss(v1::MSE);
    spec.mutable_data()->add_train("/data");
    spec.set_output("/output");
    *spec.mutable_strategy() = strategy;
    spec.set_max_steps(kSteps);
    // Deaths come so thick that some fall on one step.
    spec.set_max_crashes(kStormyTurns);
    spec.mutable_workers()->set_min(1 + Below(2));
    spec.mutable_workers()->set_max(2 + Below(3));
    rate_ = Must(cluster_->CreateJob({Must(ResolveSpec(spec)), kJobUid}))
                ->job()
                .spec()
                .optimizer()
                .learning_rate();
    Flush();
  }

  void Run(Coverage& coverage) {
    for (int turn = 0; turn < kStormyTurns + kCalmTurns && !output_.published; ++turn) {
      stormy_ = turn < kStormyTurns;
      if (turn == kStormyTurns) Steer(&JobRun::Resume).IgnoreError();
      Turn();
      if (testing::Test::HasFailure()) return;
    }
    ASSERT_TRUE(output_.published) << run().View(0).DebugString();
    EXPECT_EQ(run().record().rates().rbegin()->learning_rate(), rate_)
        << "an acknowledged update was lost";
    State expected;
    while (expected.step < kSteps) expected = expected.After(run().record().rates());
    EXPECT_EQ(output_.published, expected) << "the result does not follow from the recorded rates";
    std::vector<int64_t> every_step;
    for (int64_t step = 1; step <= kSteps; ++step) {
      if (may_be_unlogged_.contains(step) && std::ranges::count(output_.logged_steps, step) == 0) {
        continue;
      }
      every_step.push_back(step);
    }
    EXPECT_EQ(output_.logged_steps, every_step);
    for (const v1::Event& event : run().job().events()) ++coverage.events[event.kind()];
    // The coordinator never hears of a step if all who took it die first.
    const double goodput =
        kSteps * kStepSeconds / absl::ToDoubleSeconds(times_.last_end - times_.first_start);
    if (std::abs(run().job().progress().goodput() - goodput) < 1e-4) ++coverage.exact_goodputs;
  }

 private:
  int Below(size_t bound) { return static_cast<int>(random_() % bound); }
  bool Mishap(int one_in) { return stormy_ && Below(one_in) == 0; }
  const JobRun& run() const { return *Must(cluster_->FindJob(kJob)); }
  Host NewHost(int index) { return {ModelWorker(absl::StrCat("w", index), ++last_incarnation_)}; }

  static bool ServesRival(const Host& host) {
    return host.worker.report().job_uid().starts_with(kRival);
  }

  Host* HostInSeat(const stored::v1::Generation::Member& member) {
    Host& host = hosts_[member.worker().back() - '0'];
    return host.worker.report().seat() == member.seat() && !ServesRival(host) ? &host : nullptr;
  }

  void Restart() {
    std::vector<stored::v1::JobRecord> records;
    if (stored_) records.push_back(*stored_);
    if (stored_rival_) records.push_back(*stored_rival_);
    cluster_ = std::make_unique<Cluster>("id", kTimeouts, records, now_);
    tasks_.clear();
    for (const int64_t step : output_.OnCoordinatorRestart()) {
      // The output has refused these lines, and a worker that was given the state since lacks them.
      if (step <= latest_join_) may_be_unlogged_.insert(step);
    }
    for (Host& host : hosts_) EndSession(host);
    Flush();
  }

  static void EndSession(Host& host) {
    host.connected = false;
    host.plans.clear();
    host.reports.clear();
  }

  void Flush() {
    Effects effects = cluster_->TakeEffects();
    if (effects.changed_jobs.contains(kJob)) stored_ = run().RecordToStore();
    if (effects.changed_jobs.contains(kRival)) {
      const auto rival = cluster_->FindJob(kRival);
      stored_rival_ = rival.ok() ? std::optional((*rival)->RecordToStore()) : std::nullopt;
    }
    if (stored_) CheckNewGeneration();
    for (const auto& [name, cause] : effects.dropped_workers) EndSession(hosts_[name.back() - '0']);
    for (const std::string& name : effects.workers_to_plan) {
      const std::optional<WorkerPlan> parts = cluster_->PlanFor(name);
      if (!parts) continue;
      protocol::v1::Plan plan = parts->own;
      ASSERT_TRUE(parts->shared == nullptr || plan.MergeFromString(*parts->shared));
      EXPECT_LE(plan.assignment().generation_number(), stored_ ? stored_->job().generation() : 0)
          << "announced before stored";
      hosts_[name.back() - '0'].plans.push_back(std::move(plan));
    }
    std::ranges::copy_if(effects.tasks, std::back_inserter(tasks_),
                         [](const OutputTask& task) { return task.job_uid == kJobUid; });
  }

  // The coordinator acts on any number of inputs at once, and a restart forgets them.
  void MayFlush() {
    if (Below(2) == 0) Flush();
  }

  stored::v1::Generation Announced(int64_t number) const {
    stored::v1::Generation generation;
    EXPECT_TRUE(generation.ParseFromString(generations_.at(number)));
    return generation;
  }

  void CheckNewGeneration() {
    const stored::v1::Generation& generation = run().record().running();
    if (generation.number() == 0) return;
    const auto [known, is_new] =
        generations_.try_emplace(generation.number(), generation.SerializeAsString());
    EXPECT_EQ(known->second, generation.SerializeAsString()) << "a generation changed";
    EXPECT_EQ(generations_.rbegin()->first, generation.number()) << "generations went back";
    if (!is_new) return;
    if (generation.has_donor()) latest_join_ = generation.step();
    if (!deaths_) {
      EXPECT_GE(generation.step() + 1, newest_step_)
          << "work was thrown away that a worker held: " << run().View(0).DebugString();
      newest_step_ = generation.step();
    }
    if (!generation.errand()) {
      EXPECT_GE(generation.members_size(), generation.spec().workers().min());
      EXPECT_LE(generation.members_size(), generation.spec().workers().max());
      EXPECT_EQ(generation.sharers(), sharded_ ? generation.members_size() : 0);
    }
    for (const auto& member : generation.members()) {
      const Host* host = HostInSeat(member);
      if (host == nullptr || host->joined == 0) continue;
      EXPECT_FALSE(host->worker.training()) << "a member is still in an older group";
      if (sharded_ && member.holdings().empty()) continue;
      EXPECT_LE(host->worker.state().value_or(State()).step, generation.step())
          << "a newer state was thrown away";
    }
  }

  absl::Status Steer(absl::FunctionRef<absl::Status(JobRun&)> command) {
    cluster_->Conclude();
    const absl::Status status = cluster_->Steer(kJob, command);
    Flush();
    return status;
  }

  void Operate() {
    if (Mishap(60)) Steer(&JobRun::Pause).IgnoreError();
    if (Mishap(8)) Steer(&JobRun::Resume).IgnoreError();
    if (Mishap(25))
      Steer([](JobRun& job) { return job.RequestCheckpoint().status(); }).IgnoreError();
    if (!Mishap(25)) return;
    v1::JobSpec values;
    values.mutable_optimizer()->set_learning_rate(1 + Below(1000));
    if (Below(2) == 0) values.mutable_workers()->set_max(2 + Below(3));
    if (Steer([&](JobRun& job) { return job.Update(values, {}); }).ok())
      rate_ = values.optimizer().learning_rate();
  }

  // After the storm, a rival stays until it has its workers. So the job ends only if it gives way.
  void Compete() {
    cluster_->Conclude();
    if (const auto rival = cluster_->FindJob(kRival); rival.ok()) {
      const bool is_served =
          std::ssize((*rival)->roster()) >= (*rival)->job().spec().workers().min();
      if (!Mishap(40) && !(is_served && Below(5) == 0)) return;
      EXPECT_THAT(cluster_->Steer(kRival, &JobRun::Cancel), IsOk());
      EXPECT_THAT(cluster_->DeleteJob(kRival), IsOk());
    } else if (Mishap(15)) {
      v1::JobSpec spec = run().job().spec();
      spec.set_name(kRival);
      spec.set_output("/rival");
      spec.set_priority(1);
      spec.mutable_workers()->set_min(1 + Below(kWorkers));
      spec.mutable_workers()->set_max(spec.workers().min());
      EXPECT_THAT(cluster_->CreateJob({spec, absl::StrCat(kRival, ++last_incarnation_)}), IsOk());
    }
    Flush();
  }

  // A worker's own report is a little late, which this one's ages make up for.
  protocol::v1::Report WithAges(const Host& host, protocol::v1::Report report) const {
    const auto times = host.times.find(report.counters().step());
    if (times == host.times.end()) return report;
    *report.mutable_since_first_step() = ToProto(now_ - host.times.begin()->second.first_start);
    *report.mutable_since_last_step() = ToProto(now_ - times->second.last_end);
    return report;
  }

  // Delivers some of `messages`, in any order and any number of times.
  template <typename Message, typename Receive>
  void Deliver(std::vector<Message>& messages, Receive receive) {
    std::vector<Message> due = std::exchange(messages, {});
    if (stormy_) std::ranges::shuffle(due, random_);
    for (const Message& message : due) {
      if (Mishap(6)) messages.push_back(message);
      if (!Mishap(6)) receive(message);
    }
  }

  void Disturb(int index) {
    Host& host = hosts_[index];
    const std::string name = host.worker.hello().name();
    const bool dies = (deaths_ && Mishap(150)) || host.worker.exited() ||
                      (host.stuck && !stormy_ && Below(60) == 0);
    if (host.connected && (dies || Mishap(300))) {
      EndSession(host);
      cluster_->OnDisconnect(name);
      MayFlush();
    }
    if (dies) host = NewHost(index);
    if (Mishap(200)) host.frozen_turns = Below(25);
    if (!deaths_) return;
    if (Mishap(300)) host.stuck = host.worker.training();
    if (Mishap(500)) host.worker.Drain();
    if (Mishap(500)) cluster_->DrainWorker(name).IgnoreError();
  }

  void RunHost(Host& host) {
    ModelWorker& worker = host.worker;
    if (!host.connected && !Mishap(2) && cluster_->OnHello(worker.hello()).ok()) {
      host.connected = true;
      worker.OnSessionStart();
    }
    Deliver(host.plans, [&](const auto& plan) { worker.OnPlan(plan); });
    if (!host.stuck && !Mishap(5)) {
      const auto seat_of = [&] {
        return std::pair(worker.report().job_uid(), worker.report().seat());
      };
      const auto seat = seat_of();
      // A rival's workers never finish reading its data.
      if (!ServesRival(host) || !worker.Seated()) worker.Act();
      if (seat_of() != seat) {
        host.joined = 0;
        host.times.clear();
      }
      if (worker.wants_restore() && !output_.failing) {
        worker.Adopt(output_.Newest());
        if (sharded_) worker.shards().Add(0, 1, {0}, output_.Newest());
      }
      if (!sharded_ && worker.OwedCheckpoint() != 0) Save(worker);
      if (worker.training()) RunGroupOf(host);
    }
    if (host.connected) host.reports.push_back(worker.NextReport());
    Deliver(host.reports, [&](const auto& report) {
      if (host.connected) cluster_->OnReport(worker.hello().name(), WithAges(host, report));
      MayFlush();
    });
  }

  // A group works whether or not the coordinator still counts it.
  void RunGroupOf(Host& host) {
    // The worker's own copy does not name the members.
    const stored::v1::Generation generation = Announced(host.worker.generation().number());
    std::vector<Host*> group;
    for (const auto& member : generation.members()) {
      Host* peer = HostInSeat(member);
      if (peer != nullptr && peer->worker.training() &&
          peer->worker.report().generation() == generation.number()) {
        if (peer->stuck || peer->frozen_turns > 0) return;
        group.push_back(peer);
      } else {
        // Only some notice that a peer has gone.
        if (host.joined == generation.number() && Below(3) == 0)
          host.worker.EndGeneration("a peer has gone", "");
        return;
      }
    }
    if (&host != group.front()) return;
    const Stage stage = host.joined == generation.number() ? host.stage : Stage::kHeal;
    const State source = *group[generation.donor()]->worker.state();
    EXPECT_TRUE(stage == Stage::kStep || source.step == generation.step());
    if (sharded_ && stage != Stage::kHeal) CheckShards(group, source);
    const bool stop = stage == Stage::kStep && std::ranges::any_of(group, [](Host* peer) {
                        return peer->worker.wants_stop();
                      });
    for (int rank = 0; rank < std::ssize(group); ++rank) {
      ModelWorker& worker = group[rank]->worker;
      group[rank]->joined = generation.number();
      group[rank]->stage = StageAfter(stage, generation);
      // A peer can finish a step only once all have their gradients.
      if (stage == Stage::kStep) worker.shards().next = source.After(generation.rates());
      // Too many failures in a row would rightly end the job.
      if (generation.number() < last_fruitful_ + 4 && Mishap(stage == Stage::kStep ? 100 : 30)) {
        worker.EndGeneration("its half of the exchange failed", "");
        continue;
      }
      EXPECT_EQ(worker.generation().members(rank).seat(), worker.report().seat());
      Perform(stage, worker, rank, source);
      if (stage == Stage::kStep) {
        last_fruitful_ = generation.number();
        group[rank]->times[worker.state()->step].Add(now_);
        times_.Add(now_);
      }
      // A group that the job has gone on without may be ahead, but its work does not count.
      if (generation.number() == generations_.rbegin()->first) {
        newest_step_ = std::max(newest_step_, worker.state()->step);
      }
      if (group[rank]->stage == Stage::kStep) Conclude(worker, /*first=*/rank == 0, stop);
    }
  }

  Stage StageAfter(Stage stage, const stored::v1::Generation& generation) const {
    if (stage == Stage::kReshard) return Stage::kCommit;
    if (stage != Stage::kHeal || generation.sharers() == 0) return Stage::kStep;
    bool in_place = generation.cut() != 0;
    for (int rank = 0; rank < generation.members_size(); ++rank) {
      std::set<int> held;
      for (const stored::v1::Holding& holding : generation.members(rank).holdings()) {
        held.insert(holding.shard());
        in_place &= holding.shards() == generation.sharers();
      }
      in_place &= held == ModelShards::Placed(rank, generation.sharers(), redundancy_);
    }
    return in_place ? Stage::kStep : Stage::kReshard;
  }

  void Perform(Stage stage, ModelWorker& worker, int rank, const State& source) const {
    const stored::v1::Generation& generation = worker.generation();
    ModelShards& shards = worker.shards();
    if (stage == Stage::kHeal) {
      shards.KeepOnly(generation.cut());
      if (worker.state().value_or(source).step + 1 == source.step) shards.Advance();
      if (generation.has_donor()) worker.Adopt(source);
    }
    EXPECT_EQ(worker.state(), source) << "members disagree";
    if (stage == Stage::kReshard) {
      shards.next.reset();
      shards.Add(generation.number(), generation.sharers(),
                 ModelShards::Placed(rank, generation.sharers(), redundancy_), source);
    }
    if (stage == Stage::kCommit) shards.KeepOnly(generation.number());
    if (stage == Stage::kStep) worker.ApplyStep();
  }

  // The group must have every shard of its newest cut, and none of another state.
  static void CheckShards(const std::vector<Host*>& group, const State& source) {
    std::map<std::pair<int64_t, int>, std::set<int>> cuts;
    for (Host* peer : group) {
      for (const auto& [holding, state] : peer->worker.shards().held) {
        EXPECT_EQ(state, source) << "a shard is of another state";
        cuts[{holding.cut(), holding.shards()}].insert(holding.shard());
      }
    }
    ASSERT_FALSE(cuts.empty());
    EXPECT_EQ(cuts.rbegin()->second.size(), cuts.rbegin()->first.second) << "a shard is missing";
  }

  void Conclude(ModelWorker& worker, bool first, bool stop) {
    const State state = *worker.state();
    const bool errand = worker.generation().errand();
    if (first && ((!errand && state.step % 5 == 0) || (sharded_ && worker.OwedCheckpoint() != 0))) {
      Save(worker);
    }
    if (errand) return worker.EndGeneration("", "");
    const std::string result = absl::StrCat("result-", worker.report().generation());
    const bool writes_result = state.step == kSteps && first;
    const bool written = writes_result && !output_.failing;
    if (written) output_.files[result] = state;
    if (state.step == kSteps || stop) worker.EndGeneration("", written ? result : "");
    if (writes_result && !written) worker.OnResultFailed();
  }

  void Save(ModelWorker& worker) {
    const protocol::v1::Report left = worker.WriteCheckpoint(output_.failing);
    if (output_.failing) return;
    output_.files[left.notes(0).checkpoint().folder()] = *worker.state();
    output_.unconfirmed[{worker.state()->step, worker.report().seat()}] = left;
  }

  // All daemons get SIGTERM at once, and come back as new processes.
  void Reboot() {
    for (int index = 0; index < kWorkers; ++index) {
      ModelWorker& worker = hosts_[index].worker;
      if (worker.state()) Save(worker);
      if (!ServesRival(hosts_[index])) output_.exited.insert(worker.report().seat());
      hosts_[index] = NewHost(index);
    }
    Restart();
  }

  // A load balancer resets all connections, or a proxy or a paused machine holds up all workers.
  void DisturbAll() {
    const int frozen_turns = Mishap(100) ? Below(40) : 0;
    const bool reset = Mishap(50);
    for (Host& host : hosts_) {
      host.frozen_turns = std::max(host.frozen_turns, frozen_turns);
      if (!reset || !host.connected) continue;
      EndSession(host);
      cluster_->OnDisconnect(host.worker.hello().name());
      MayFlush();
    }
  }

  void Turn() {
    now_ += kTurn;
    if (Mishap(60)) Restart();
    output_.failing = output_.failing ? stormy_ && !Mishap(15) : Mishap(80);
    // Shards are saved only by a whole group.
    if (!sharded_ && !output_.failing && Mishap(150)) Reboot();
    cluster_->SetTime(now_);
    Operate();
    if (rivals_) Compete();
    DisturbAll();
    for (int index = 0; index < kWorkers; ++index) {
      Disturb(index);
      MayFlush();
      if (--hosts_[index].frozen_turns < 0) RunHost(hosts_[index]);
    }
    while (!tasks_.empty() && !Mishap(4)) {
      OutputTask task = std::move(tasks_.front());
      tasks_.pop_front();
      const absl::Status status = output_.Run(task);
      cluster_->OnOutputDone(task, status);
      MayFlush();
    }
    if (Mishap(4)) return;
    cluster_->Tick();
    Flush();
  }

  std::mt19937_64 random_;
  bool deaths_;
  bool rivals_;
  bool sharded_;
  bool redundancy_;
  absl::Time now_ = absl::UnixEpoch();
  bool stormy_ = false;
  uint64_t last_incarnation_ = 0;
  // The latest generation that did a step.
  int64_t last_fruitful_ = 0;
  // That any worker has reached in the latest generation.
  int64_t newest_step_ = 0;
  // The latest step at which a member was given the state.
  int64_t latest_join_ = 0;
  std::set<int64_t> may_be_unlogged_;
  std::vector<Host> hosts_;
  std::unique_ptr<Cluster> cluster_;
  std::optional<stored::v1::JobRecord> stored_;
  std::optional<stored::v1::JobRecord> stored_rival_;
  StepTimes times_;
  std::deque<OutputTask> tasks_;
  ModelOutput output_;
  std::map<int64_t, std::string> generations_;
  // The latest that the operator was told had been accepted.
  double rate_ = 0;
};

void Simulate(const v1::Strategy& strategy, Hazards hazards = {}, int schedules = kSchedules) {
  Coverage coverage;
  for (int seed = 0; seed < schedules && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Simulation(seed, strategy, hazards).Run(coverage);
  }
  if (testing::Test::HasFailure()) return;
  for (const auto kind :
       {v1::Event::WORKER_JOINED, v1::Event::WORKER_LOST, v1::Event::WORKER_DRAINED,
        v1::Event::RECOVERED, v1::Event::UPDATED, v1::Event::PAUSED, v1::Event::CHECKPOINTED}) {
    if (!hazards.deaths && kind == v1::Event::WORKER_DRAINED) continue;
    EXPECT_GT(coverage.events[kind], schedules / 4)
        << "too few schedules had " << v1::Event::Kind_Name(kind);
  }
  EXPECT_EQ(coverage.events[v1::Event::PREEMPTED] > schedules / 2, hazards.rivals);
  EXPECT_GT(coverage.exact_goodputs, 3 * schedules / 4);
}

TEST(Simulation, EveryScheduleEndsWithTheRecordedResult) { Simulate({}); }

TEST(Simulation, SoDoesEveryShardedOne) {
  v1::Strategy strategy;
  for (const int redundancy : {0, 1}) {
    strategy.mutable_sharded()->set_redundancy(redundancy);
    Simulate(strategy);
  }
}

TEST(Simulation, LostContactAFailingOutputOrARebootCostsAtMostOneStep) {
  v1::Strategy strategy;
  Simulate(strategy, {.deaths = false});
  for (const int redundancy : {0, 1}) {
    strategy.mutable_sharded()->set_redundancy(redundancy);
    Simulate(strategy, {.deaths = false});
  }
}

TEST(Simulation, AJobGivesWayToHigherPrioritiesAndLosesNothing) {
  v1::Strategy sharded;
  sharded.mutable_sharded()->set_redundancy(1);
  for (const v1::Strategy& strategy : {v1::Strategy(), sharded}) {
    for (const bool deaths : {false, true})
      Simulate(strategy, {.deaths = deaths, .rivals = true}, kSchedules / 4);
  }
}

}  // namespace
}  // namespace muster::simulation
