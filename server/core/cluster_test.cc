#include "server/core/cluster.h"

#include <map>

#include <gmock/gmock.h>

#include "common/protocol/protocol_version.h"
#include "common/spec/job_spec.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

constexpr absl::Time kStart = absl::UnixEpoch();
constexpr Timeouts kTimeouts;

class ClusterTest : public testing::Test {
 protected:
  static NewJob Job(const std::string& name, int min, int max) {
    v1::JobSpec spec;
    spec.set_name(name);
    spec.mutable_model()->mutable_linear();
    spec.set_loss(v1::MSE);
    spec.mutable_data()->add_train("/data");
    spec.set_output("/runs/" + name);
    spec.mutable_workers()->set_min(min);
    spec.mutable_workers()->set_max(max);
    return {Must(ResolveSpec(spec)), "uid-" + name};
  }

  static protocol::v1::Hello Hello(const std::string& name, const std::string& device = "cpu") {
    protocol::v1::Hello hello;
    hello.set_name(name);
    hello.add_devices(device);
    hello.set_protocol_version(kProtocolVersion);
    return hello;
  }

  void Heartbeat(const std::string& name) {
    protocol::v1::Report report;
    report.set_sequence(++sequence);
    cluster.OnReport(name, report);
    cluster.Conclude();
  }

  void Join(const std::string& name, const std::string& device = "cpu") {
    ASSERT_THAT(cluster.OnHello(Hello(name, device)), IsOk());
    Heartbeat(name);
  }

  void Wait(int seconds, const std::vector<std::string>& workers) {
    for (int second = 0; second < seconds; ++second) {
      cluster.SetTime(time += absl::Seconds(1));
      for (const std::string& name : workers) Heartbeat(name);
      cluster.Tick();
    }
  }

  void Create(const std::string& name, int min, int max) {
    ASSERT_THAT(cluster.CreateJob(Job(name, min, max)), IsOk());
  }
  void CreateUrgent(const std::string& name, int workers, int priority = 1) {
    NewJob job = Job(name, workers, workers);
    job.spec.set_priority(priority);
    ASSERT_THAT(cluster.CreateJob(job), IsOk());
    cluster.Tick();
  }
  v1::Job View(const std::string& name) const { return Must(cluster.FindJob(name))->View(0); }

  Cluster cluster{"id", kTimeouts, {}, kStart};
  absl::Time time = kStart;
  int64_t sequence = 0;
};

TEST_F(ClusterTest, AJobWaitsForItsMinimumAndSaysSo) {
  Create("job", 2, 3);
  Join("a");
  EXPECT_THAT(View("job").workers(), IsEmpty());
  EXPECT_EQ(View("job").message(), "waiting for workers: 1 of 2");
  for (const char* name : {"b", "c", "d"}) Join(name);
  EXPECT_THAT(View("job").workers(), ElementsAre("a", "b", "c"));
}

TEST_F(ClusterTest, SmallJobsDoNotStarveALargeOne) {
  Join("a");
  Join("b");
  Create("first", 1, 1);
  Create("large", 2, 2);
  Create("small", 1, 1);
  EXPECT_EQ(View("small").message(), "waiting for workers: queued behind job large");
  ASSERT_THAT(cluster.Steer("first", &JobRun::Cancel), IsOk());
  EXPECT_THAT(View("large").workers(), ElementsAre("a", "b"));
}

TEST_F(ClusterTest, TheQueueGoesByPriorityAndThenByAge) {
  Create("old", 1, 1);
  CreateUrgent("first", 1);
  CreateUrgent("second", 1);
  Join("a");
  EXPECT_THAT(View("first").workers(), ElementsAre("a"));
  EXPECT_EQ(View("old").message(), "waiting for workers: queued behind job second");
}

TEST_F(ClusterTest, AHigherPriorityTakesSpareWorkersBeforeItStopsTheYoungestJob) {
  for (const char* name : {"a", "b", "c"}) Join(name);
  Create("elastic", 1, 3);
  CreateUrgent("urgent", 1);
  EXPECT_THAT(View("elastic").workers(), ElementsAre("a", "b"));
  Join("d");
  ASSERT_THAT(cluster.Steer("elastic", &JobRun::Cancel), IsOk());
  Create("older", 1, 1);
  Create("younger", 2, 2);
  CreateUrgent("later", 1);
  EXPECT_THAT(View("older").workers(), ElementsAre("a"));
  EXPECT_THAT(View("younger").workers(), IsEmpty());
  EXPECT_THAT(View("later").workers(), ElementsAre("b"));
  EXPECT_THAT(View("urgent").workers(), ElementsAre("c"));
}

TEST_F(ClusterTest, NoJobIsPreemptedUnlessThatLetsTheOtherStart) {
  for (const char* name : {"a", "b"}) Join(name);
  Create("low", 1, 1);
  CreateUrgent("equal", 1);
  CreateUrgent("large", 2);
  CreateUrgent("huge", 3, /*priority=*/5);
  EXPECT_THAT(View("low").workers(), ElementsAre("a"));
  EXPECT_THAT(View("low").events(), IsEmpty());
  ASSERT_THAT(cluster.Steer("equal", &JobRun::Cancel), IsOk());
  cluster.Tick();
  EXPECT_THAT(View("large").workers(), ElementsAre("a", "b"));
}

TEST_F(ClusterTest, AJobThatLosesAWorkerReplacesItFromALowerPriority) {
  for (const char* name : {"a", "b", "c"}) Join(name);
  CreateUrgent("urgent", 2);
  Create("low", 1, 1);
  cluster.OnDisconnect("a");
  cluster.Conclude();
  cluster.Tick();
  EXPECT_THAT(View("urgent").workers(), ElementsAre("b", "c"));
}

TEST_F(ClusterTest, AJobThatThePoolCannotHoldBlocksNobody) {
  Join("a");
  Create("huge", 100, 100);
  Create("small", 1, 1);
  EXPECT_THAT(View("small").workers(), ElementsAre("a"));
}

TEST_F(ClusterTest, TwoJobsThatAreShortOfWorkersDoNotDeadlock) {
  for (const char* name : {"a", "b", "c", "d"}) Join(name);
  Create("older", 2, 2);
  Create("younger", 2, 2);
  cluster.OnDisconnect("a");
  cluster.OnDisconnect("c");
  cluster.Conclude();
  cluster.Tick();
  EXPECT_THAT(View("older").workers(), ElementsAre("b", "d"));
  Join("e");
  Join("f");
  EXPECT_THAT(View("younger").workers(), ElementsAre("e", "f"));
}

TEST_F(ClusterTest, APausedJobGivesItsWorkersOnlyToOneThatCanThenRun) {
  for (const char* name : {"a", "b"}) Join(name);
  Create("paused", 2, 2);
  ASSERT_THAT(cluster.Steer("paused", &JobRun::Pause), IsOk());
  Create("huge", 3, 3);
  Wait(10, {"a", "b"});
  EXPECT_THAT(View("paused").workers(), ElementsAre("a", "b"));
  Create("small", 1, 1);
  cluster.Tick();
  EXPECT_THAT(View("small").workers(), ElementsAre("a"));
}

TEST_F(ClusterTest, AJobThatStaysShortOfWorkersGivesWayToAYoungerOne) {
  for (const char* name : {"a", "b"}) Join(name);
  Create("large", 2, 2);
  cluster.OnDisconnect("b");
  Create("small", 1, 1);
  Wait(9, {"a"});
  EXPECT_THAT(View("large").workers(), ElementsAre("a"));
  Wait(1, {"a"});
  EXPECT_THAT(View("small").workers(), ElementsAre("a"));
}

TEST_F(ClusterTest, AJobGetsOneKindOfDevice) {
  Join("a");
  Join("b", "cuda:0");
  Join("c", "cuda:1");
  Create("job", 1, 3);
  EXPECT_THAT(View("job").workers(), ElementsAre("b", "c"));
}

TEST_F(ClusterTest, DropsOnlyTheSilentWorker) {
  Join("a");
  Join("b");
  Create("job", 1, 2);
  for (absl::Time now = kStart; now <= kStart + kTimeouts.heartbeat + absl::Seconds(1);
       now += absl::Seconds(1)) {
    EXPECT_THAT(View("job").workers(), ElementsAre("a", "b"));
    cluster.SetTime(now);
    Heartbeat("a");
    cluster.Tick();
  }
  EXPECT_THAT(View("job").workers(), ElementsAre("a"));
  EXPECT_EQ(View("job").events(0).message(), "lost worker b: silent for 6s");
}

TEST_F(ClusterTest, ItsOwnFreezeCostsNoWorkerItsSeat) {
  Join("a");
  Create("job", 1, 1);
  cluster.SetTime(kStart + absl::Minutes(1));
  cluster.Tick();
  cluster.OnDisconnect("a");
  EXPECT_THAT(View("job").workers(), ElementsAre("a"));
}

TEST_F(ClusterTest, ALiveWorkerKeepsItsName) {
  Join("a");
  protocol::v1::Hello twin = Hello("a");
  twin.set_incarnation(7);
  EXPECT_THAT(cluster.OnHello(twin), FailsWith("another worker is named a"));
  cluster.OnDisconnect("a");
  EXPECT_THAT(cluster.OnHello(twin), IsOk());
}

TEST_F(ClusterTest, AWorkerThatCouldNotReadTriesAgainAfterAMinute) {
  for (const std::string path : {"s3://bucket/data", "/data"}) {
    stored::v1::JobRecord record;
    v1::Job& job = *record.mutable_job();
    *job.mutable_spec() = Job("job", 1, 1).spec;
    job.mutable_spec()->mutable_data()->set_train(0, path);
    job.set_name("job");
    job.set_uid("uid");
    job.set_state(v1::Job::RUNNING);
    job.set_generation(1);
    Cluster restarted("id", kTimeouts, {record}, kStart);
    const auto seats_after = [&](protocol::v1::Report report) {
      report.set_sequence(++sequence);
      restarted.OnReport("a", report);
      restarted.Tick();
      return std::ssize(Must(restarted.FindJob("job"))->roster());
    };
    protocol::v1::Report unfit;
    unfit.set_job_uid("uid");
    unfit.set_seat(1);
    unfit.set_phase(protocol::v1::Report::UNFIT);

    ASSERT_THAT(restarted.OnHello(Hello("a")), IsOk());
    ASSERT_EQ(seats_after({}), 1);
    ASSERT_EQ(seats_after(unfit), 0);
    EXPECT_EQ(seats_after({}), 0);
    restarted.SetTime(kStart + absl::Minutes(1));
    EXPECT_EQ(seats_after({}), 1);
  }
}

TEST_F(ClusterTest, AWorkerOfAnotherProtocolVersionIsToldWhatToUpgrade) {
  protocol::v1::Hello hello = Hello("a");
  hello.clear_protocol_version();
  EXPECT_THAT(cluster.OnHello(hello), FailsWith("upgrade the worker"));
  hello.set_protocol_version(kProtocolVersion + 1);
  EXPECT_THAT(cluster.OnHello(hello), FailsWith("upgrade the coordinator"));
  EXPECT_EQ(cluster.pool_size(), 0);
}

// A job that has crashed once at step 100 loses worker b, and worker a if there is no survivor.
v1::Job::State StateAfterALoss(const v1::JobSpec& spec, int64_t step, bool survivor) {
  stored::v1::JobRecord record;
  v1::Job& job = *record.mutable_job();
  *job.mutable_spec() = spec;
  job.mutable_spec()->set_max_crashes(2);
  job.set_name("job");
  job.set_uid("uid");
  job.set_state(v1::Job::RUNNING);
  job.set_generation(1);
  job.set_step(step);
  job.mutable_checkpoint()->set_step(step);
  record.set_crashes(1);
  record.set_crash_step(100);
  record.mutable_running()->set_number(1);
  protocol::v1::Hello hello;
  hello.add_devices("cpu");
  hello.set_protocol_version(kProtocolVersion);
  for (const char* name : {"a", "b"}) {
    auto& seat = *record.add_seats();
    seat.set_id(record.seats_size());
    seat.set_worker(name);
    seat.add_devices("cpu");
    seat.set_member(true);
    record.mutable_running()->add_members()->set_seat(seat.id());
  }
  Cluster cluster("id", {.rejoin = absl::ZeroDuration()}, {record}, kStart);
  for (const char* name : {"a", "b"}) {
    hello.set_name(name);
    EXPECT_THAT(cluster.OnHello(hello), IsOk());
  }
  cluster.OnDisconnect("b");
  protocol::v1::Report stopped;
  stopped.set_sequence(1);
  stopped.set_job_uid("uid");
  stopped.set_seat(1);
  stopped.set_phase(protocol::v1::Report::READY);
  stopped.set_generation(1);
  stopped.mutable_counters()->set_step(step);
  survivor ? cluster.OnReport("a", stopped) : cluster.OnDisconnect("a");
  for (const OutputTask& task : cluster.TakeEffects().tasks) {
    cluster.OnOutputDone(task, absl::OkStatus());
  }
  cluster.Tick();
  return Must(cluster.FindJob("job"))->job().state();
}

TEST_F(ClusterTest, OnlyLossesAtOnePlaceThatNoSurvivorCoversAreCrashes) {
  const v1::JobSpec spec = Job("job", 1, 2).spec;
  EXPECT_EQ(StateAfterALoss(spec, 100, /*survivor=*/false), v1::Job::FAILED);
  EXPECT_EQ(StateAfterALoss(spec, 100, /*survivor=*/true), v1::Job::RUNNING);
  EXPECT_EQ(StateAfterALoss(spec, 101, /*survivor=*/false), v1::Job::RUNNING);
  EXPECT_EQ(StateAfterALoss(spec, 50, /*survivor=*/false), v1::Job::RUNNING);
  // The survivor alone is too few to go on.
  EXPECT_EQ(StateAfterALoss(Job("job", 2, 2).spec, 100, /*survivor=*/true), v1::Job::FAILED);
}

TEST_F(ClusterTest, ALimitThatAJobHasPassedDoesNotFallBelowItsStep) {
  Join("a");
  NewJob job = Job("job", 1, 1);
  job.spec.set_max_steps(5);
  ASSERT_THAT(cluster.CreateJob(job), IsOk());
  protocol::v1::Report report;
  report.set_sequence(++sequence);
  report.set_job_uid("uid-job");
  report.set_seat(1);
  report.set_steps_per_epoch(100);
  report.mutable_counters()->set_step(9);
  cluster.OnReport("a", report);
  EXPECT_EQ(View("job").progress().total_steps(), 9);
}

TEST_F(ClusterTest, QueuedJobsAreNotOfferedWhatAnOlderOneHasJustTaken) {
  Create("huge", 100, 100);
  Create("first", 2, 2);
  Create("second", 2, 2);
  for (const char* name : {"a", "b", "c"}) {
    ASSERT_THAT(cluster.OnHello(Hello(name)), IsOk());
    protocol::v1::Report report;
    report.set_sequence(1);
    cluster.OnReport(name, report);
  }
  cluster.Conclude();
  EXPECT_THAT(View("first").workers(), ElementsAre("a", "b"));
  EXPECT_EQ(View("second").message(), "waiting for workers: 1 of 2");
}

TEST_F(ClusterTest, OldJobsLeaveMemoryAndStillAnswer) {
  constexpr int kJobs = 3 * JobTable::kRecentEndedJobs;
  std::map<std::string, stored::v1::JobRecord> store;
  Cluster shelving("id", kTimeouts, {}, kStart,
                   [&](const std::string& name) { return store.at(name); });
  const auto numbered = [](int number) {
    NewJob job = Job(absl::StrCat("job-", number), 1, 1);
    job.request_id = absl::StrCat("request-", number);
    return job;
  };
  const auto store_and_tick = [&] {
    for (const std::string& name : shelving.TakeEffects().changed_jobs)
      store[name] = Must(shelving.FindJob(name))->RecordToStore();
    shelving.Tick();
  };
  for (int number = 0; number < kJobs; ++number) {
    ASSERT_THAT(shelving.CreateJob(numbered(number)), IsOk());
    if (number == 0) continue;
    ASSERT_THAT(shelving.Steer(numbered(number).spec.name(), &JobRun::Cancel), IsOk());
  }
  shelving.Tick();
  EXPECT_EQ(shelving.jobs().InMemory().size(), kJobs) << "shelved before it was stored";
  store_and_tick();
  EXPECT_EQ(shelving.jobs().InMemory().size(), 1 + JobTable::kRecentEndedJobs);
  EXPECT_THAT(shelving.jobs().Counts(),
              ElementsAre(Pair(v1::Job::PENDING, 1), Pair(v1::Job::CANCELLED, kJobs - 1)));

  EXPECT_EQ(Must(shelving.FindJob("job-1"))->View(0).events(0).message(), "cancelled");
  EXPECT_EQ(Must(shelving.CreateJob(numbered(2)))->job().state(), v1::Job::CANCELLED);
  EXPECT_THAT(shelving.CreateJob(Job("job-3", 1, 1)), FailsWith("a job named job-3 exists"));
  EXPECT_EQ(Must(shelving.jobs().Page(4, 2)).back()->job().name(), "job-5");
  store_and_tick();
  EXPECT_EQ(shelving.jobs().InMemory().size(), 1 + JobTable::kRecentEndedJobs);
  ASSERT_THAT(shelving.DeleteJob("job-6"), IsOk());
  EXPECT_THAT(shelving.FindJob("job-6"), FailsWith("no job is named job-6"));
}

TEST_F(ClusterTest, TwoLiveJobsCannotShareAnOutput) {
  Create("first", 1, 1);
  NewJob second = Job("second", 1, 1);
  second.spec.set_output("/runs/first");
  EXPECT_THAT(cluster.CreateJob(second), FailsWith("job first is using /runs/first"));
}

}  // namespace
}  // namespace muster
