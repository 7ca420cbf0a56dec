#include "tests/engine/test_cluster.h"

#include <csignal>
#include <stdexcept>
#include <thread>

#include <absl/strings/str_format.h>
#include <arrow/buffer.h>

#include "common/base/random.h"
#include "common/base/status.h"
#include "common/formats/safetensors.h"
#include "common/spec/job_spec.h"
#include "common/spec/output_layout.h"
#include "common/spec/strategy_kind.h"
#include "common/storage/files.h"
#include "common/testing/scratch.h"
#include "common/testing/spec_matchers.h"
#include "common/testing/status_matchers.h"
#include "server/core/placement/groups.h"
#include "server/core/placement/holders.h"
#include "server/core/placement/partitions.h"
#include "worker/base/catch_errors.h"
#include "worker/comm/testing/memory_store.h"

namespace muster {
namespace {

constexpr const char* kJob = "job";

// The last batch of an epoch is short.
std::string WriteTable() {
  Random random(RandomUse::kPass, {1});
  std::string text = "a,b,c,y\n";
  for (int row = 0; row < 101; ++row) {
    const double a = 2 * random.Uniform() - 1;
    const double b = 2 * random.Uniform() - 1;
    absl::StrAppendFormat(&text, "%.4f,%.4f,%.4f,%.4f\n", a, b, random.Uniform(), a * b + a);
  }
  return ScratchFile("rows.csv", text);
}

}  // namespace

struct TestCluster::Worker {
  protocol::v1::Report Report() {
    Mailbox::Cursor cursor;
    return mailbox.NextReport(cursor);
  }

  std::unique_ptr<Backend> backend;
  Mailbox mailbox;
  std::unique_ptr<WorkerSetup> setup;
  std::unique_ptr<JobFiles> files;
  std::unique_ptr<Workload> workload;
  protocol::v1::Assignment assignment;
  std::unique_ptr<Participant> participant;
  int group = 0;
};

TestCluster::TestCluster(const std::string& fields, const std::vector<int>& devices) {
  // As the programs do, since Gloo may write to a peer that has closed.
  std::signal(SIGPIPE, SIG_IGN);
  spec_ = SpecOf(R"(name: "test" model { mlp { hidden: [20, 5] } } loss: MSE batch_size: 16
                    max_steps: 1000 data { label: "y" partitions: 4 })");
  if (SpecOf(fields).data().mix().empty()) spec_.mutable_data()->add_train(WriteTable());
  spec_.set_output(ScratchFolder());
  spec_.mutable_workers()->set_max(static_cast<int>(devices.size()));
  spec_.MergeFrom(SpecOf(fields));
  spec_ = Must(ResolveSpec(spec_));
  ABSL_CHECK_OK(CreateFolders(JoinPath(spec_.output(), layout::WorkFolder(kJob))));
  for (int index = 0; index < std::ssize(devices); ++index) {
    Worker& worker = *workers_.emplace_back(std::make_unique<Worker>());
    worker.backend = MakeCpuBackend(devices[index], /*threads_per_device=*/1);
    const auto rendezvous = [this](const auto&, const auto&, GroupPlan& plan) {
      plan.host = "127.0.0.1";
      plan.store = store_;
      return absl::OkStatus();
    };
    const auto hook = [this, index](Phase phase, int64_t step) {
      if (!fault_ || fault_->worker != index || fault_->phase != phase || fault_->step != step)
        return;
      fired_ = true;
      throw std::runtime_error("a scripted fault");
    };
    worker.setup = std::make_unique<WorkerSetup>(WorkerSetup{.site = {absl::StrCat("w", index)},
                                                             .backend = *worker.backend,
                                                             .host_memory_bytes = int64_t{1} << 40,
                                                             .mailbox = worker.mailbox,
                                                             .rendezvous = rendezvous,
                                                             .fault_hook = hook});
    worker.files = Must(OpenSharedJobFiles(spec_, kJob, worker.setup->site.name));
    worker.workload = Must(Workload::Load(spec_, kJob, worker.setup->site));
    worker.mailbox.set_in_contact(true);
    worker.assignment.set_job_uid(kJob);
    worker.assignment.set_seat(index + 1);
    Restart(index);
  }
}

TestCluster::~TestCluster() = default;

void TestCluster::Restart(int worker) {
  Worker& own = *workers_[worker];
  own.participant.reset();
  own.mailbox.TakeSeat(own.assignment);
  own.participant =
      std::make_unique<Participant>(*own.setup, *own.workload, *own.files, own.assignment.seat());
}

Roster TestCluster::RosterOf(const std::vector<int>& members) const {
  Roster roster;
  for (const int member : members) {
    roster[workers_[member]->setup->site.name].report = workers_[member]->Report();
  }
  return roster;
}

stored::v1::Generation TestCluster::Plan(const std::vector<int>& members, int64_t steps) {
  const bool sharded = Shards(spec_);
  if (FindHolder(RosterOf(members), sharded) == nullptr) {
    for (const int member : members) Restart(member);
    ABSL_CHECK_OK(workers_[members.front()]->participant->Restore());
    ++restores_;
  }
  Roster roster = RosterOf(members);
  const Seat* holder = FindHolder(roster, sharded);
  stored::v1::Generation generation;
  generation.set_number(++generations_);
  generation.set_step(holder->step());
  generation.set_sharers(static_cast<int>(members.size()));
  *generation.mutable_spec() = spec_;
  generation.mutable_spec()->set_max_steps(steps);
  stored::v1::RateChange& rate = *generation.add_rates();
  rate.set_learning_rate(spec_.optimizer().learning_rate());
  *rate.mutable_period() = spec_.period();
  *rate.mutable_strategy() = spec_.strategy();
  for (const auto& [step, weights] : mix_changes_) {
    stored::v1::RateChange& change = *generation.add_rates() = generation.rates(0);
    change.set_step(step);
    change.mutable_mix_weights()->Assign(weights.begin(), weights.end());
  }
  for (const int index : members) {
    const Worker& worker = *workers_[index];
    const Seat& seat = roster.at(worker.setup->site.name);
    if (&seat == holder) generation.set_donor(generation.members_size());
    stored::v1::Generation::Member& member = *generation.add_members();
    member.set_seat(worker.assignment.seat());
    member.set_worker(worker.setup->site.name);
    member.set_devices(static_cast<int>(worker.backend->devices().size()));
    member.set_behind(!seat.holds_state() || seat.step() != holder->step());
  }
  if (std::ranges::none_of(generation.members(), &stored::v1::Generation::Member::behind)) {
    generation.clear_donor();
  }
  if (HasGroups(spec_)) {
    for (const int index : members)
      roster.at(workers_[index]->setup->site.name).stored.set_group(workers_[index]->group);
    ArrangeGroups(roster, generation);
    for (const int index : members)
      workers_[index]->group = roster.at(workers_[index]->setup->site.name).stored.group();
  }
  if (sharded) DescribeShards(roster, generation);
  if (Averages(spec_)) DescribePartitions(roster, generation);
  return generation;
}

absl::Status TestCluster::Train(const std::vector<int>& members, int64_t steps,
                                std::optional<Fault> fault) {
  const stored::v1::Generation generation = Plan(members, steps);
  std::stop_source abort;
  store_ = std::make_shared<MemoryStore>(abort.get_token());
  fault_ = fault;
  fired_ = false;
  for (const int member : members) {
    Worker& worker = *workers_[member];
    worker.assignment.set_generation_number(generation.number());
    worker.assignment.set_train(true);
    worker.mailbox.Deliver(&worker.assignment);
  }
  absl::Status first_error;
  const auto take_part = [&](Worker& worker) {
    worker.backend->EnterDevice(0);
    const absl::Status status = CatchErrors([&]() -> absl::Status {
      MUSTER_ASSIGN_OR_RETURN(const std::string folder, worker.participant->Train(generation));
      if (!folder.empty()) result_ = folder;
      return absl::OkStatus();
    });
    if (status.ok() || !abort.request_stop()) return;
    first_error = status;
    for (const int member : members) workers_[member]->mailbox.Deliver(nullptr);
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(members.size());
    for (const int member : members) threads.emplace_back(take_part, std::ref(*workers_[member]));
  }
  ABSL_CHECK_EQ(fired_, fault.has_value()) << first_error;
  return first_error;
}

std::vector<float> TestCluster::weights() const {
  const SafetensorsFile file =
      Must(SafetensorsFile::Open(JoinPath(JoinPath(spec_.output(), result_), layout::kModel)));
  std::vector<float> weights;
  for (const TensorInfo& tensor : file.tensors()) {
    const auto bytes = Must(file.Read(tensor));
    const auto* values = reinterpret_cast<const float*>(bytes->data());
    const size_t count = bytes->size() / sizeof(float);
    weights.insert(weights.end(), values, values + count);
  }
  return weights;
}

stored::v1::Counters TestCluster::counters(int worker) const {
  return workers_[worker]->Report().counters();
}

}  // namespace muster
