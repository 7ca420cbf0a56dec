#include "tests/load/stand_in.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <tuple>

#include <absl/log/absl_log.h>
#include <absl/time/clock.h>

#include "common/base/proto_time.h"
#include "common/net/rpc/rpc.h"
#include "common/protocol/report_pace.h"
#include "common/spec/output_layout.h"

namespace muster::load {
namespace {

constexpr absl::Duration kStepTime = absl::Milliseconds(20);
constexpr int kStepsPerValidation = 100;

// The model worker repeats all that is not acknowledged, and a real one sends each thing once.
template <typename List, typename Number>
void KeepUnsent(List& list, Number number, int64_t& sent) {
  list.erase(list.begin(), std::ranges::upper_bound(list, sent, {}, number));
  if (!list.empty()) sent = std::invoke(number, *list.rbegin());
}

// About as much as a real report says about the run and its times.
void FillOut(protocol::v1::Report& report) {
  constexpr size_t kIdentityBytes = 100;
  if (!report.has_identity()) return;
  stored::v1::Identity& identity = *report.mutable_identity();
  for (std::string* part : {identity.mutable_model(), identity.mutable_optimizer(),
                            identity.mutable_data(), identity.mutable_order()}) {
    part->resize(kIdentityBytes, ' ');
  }
  if (!report.has_counters()) return;
  stored::v1::Counters& counters = *report.mutable_counters();
  counters.set_updates(counters.step());
  counters.set_train_seconds(absl::ToDoubleSeconds(counters.step() * kStepTime));
  counters.mutable_phase_seconds()->set_forward_backward(counters.train_seconds());
}

// Returns its folder within the output.
std::string StageResult(const std::string& job_uid, const stored::v1::Generation& generation) {
  const std::string result = layout::ResultFolder(job_uid, generation.number());
  const auto folder = std::filesystem::path(generation.spec().output()) / result;
  std::filesystem::create_directories(folder);
  std::ofstream(folder / layout::kModel) << "no weights";
  return result;
}

}  // namespace

StandIn::StandIn(const std::string& name, const StandInOptions& options, Tally& tally)
    : options_(options),
      tally_(tally),
      stub_(protocol::v1::WorkerService::NewStub(Dial(options.coordinator, {}).value())),
      worker_(name, /*incarnation=*/getpid()) {
  context_.set_wait_for_ready(true);
  stub_->async()->Session(&context_, this);
  const absl::MutexLock lock(mutex_);
  Report();
  StartRead(&incoming_);
  AddHold();
  StartCall();
}

void StandIn::Tick() {
  const absl::MutexLock lock(mutex_);
  MeetUnlessHeld();
  if (absl::Now() < next_report_) return;
  TakeDueSteps();
  Report();
}

void StandIn::OnReadDone(bool ok) {
  const absl::MutexLock lock(mutex_);
  if (!ok) {
    next_report_ = absl::InfiniteFuture();
    RemoveHold();
    return;
  }
  Count(incoming_);
  heartbeat_timeout_ = FromProto(incoming_.heartbeat_timeout());
  worker_.OnPlan(std::move(incoming_));
  FollowPlan();
  StartRead(&incoming_);
}

void StandIn::OnWriteDone(bool ok) {
  const absl::MutexLock lock(mutex_);
  writing_ = !ok;
  if (has_news_) Report();
}

void StandIn::OnDone(const grpc::Status& status) {
  ABSL_LOG(QFATAL) << "a stand-in's session ended: " << status.error_message();
}

void StandIn::Count(const protocol::v1::Plan& plan) {
  ++tally_.plans;
  if (!heartbeat_timeout_) tally_.Reach("registered", 0);
  if (plan.assignment().has_generation()) {
    ++tally_.member_lists;
    tally_.member_list_bytes = static_cast<int64_t>(plan.ByteSizeLong());
  } else if (worker_.training()) {
    tally_.plan_bytes = static_cast<int64_t>(plan.ByteSizeLong());
    // The plan answers a report that followed the call on the same connection.
    if (stage_ == Stage::kCalled) {
      stage_ = Stage::kWaiting;
      tally_.Reach("waiting", worker_.report().generation());
    }
  }
}

void StandIn::FollowPlan() {
  const auto place = [this] {
    mutex_.AssertHeld();
    const protocol::v1::Report& report = worker_.report();
    return std::tuple(report.job_uid(), report.seat(), report.phase(), report.generation());
  };
  TakeDueSteps();
  while (true) {
    const auto before = place();
    worker_.Act();
    if (place() == before) break;
    if (worker_.report().phase() == protocol::v1::Report::LOADING) sent_note_ = sent_step_ = 0;
    if (worker_.training()) {
      JoinGroup();
    } else {
      Report();
    }
  }
  if (worker_.wants_restore()) {
    worker_.Adopt({});
    Report();
  }
}

void StandIn::JoinGroup() {
  const auto& members = worker_.generation().members();
  const auto own =
      std::ranges::find(members, worker_.report().seat(), &stored::v1::Generation::Member::seat);
  rank_ = static_cast<int>(own - members.begin());
  stage_ = Stage::kHeld;
  MeetUnlessHeld();
}

void StandIn::MeetUnlessHeld() {
  if (!worker_.training() || stage_ != Stage::kHeld) return;
  if (rank_ == 0 && !options_.hold_until.empty() && !std::filesystem::exists(options_.hold_until))
    return;
  stage_ = Stage::kCalled;
  protocol::v1::Key scope;
  scope.set_job_uid(worker_.report().job_uid());
  scope.set_generation(worker_.report().generation());
  Meet(*stub_, tally_,
       {options_.pattern, scope, rank_, worker_.generation().members_size(),
        std::bind_front(&StandIn::OnMet, this, scope)});
}

void StandIn::OnMet(const protocol::v1::Key& scope, const absl::StatusOr<absl::Time>& first_came) {
  const absl::MutexLock lock(mutex_);
  if (!worker_.training() || worker_.report().job_uid() != scope.job_uid() ||
      worker_.report().generation() != scope.generation()) {
    return;
  }
  if (!first_came.ok()) {
    worker_.EndGeneration(std::string(first_came.status().message()), "");
    Report();
    return;
  }
  stage_ = Stage::kStepping;
  first_step_ = *first_came;
  worker_.Adopt({.step = worker_.generation().step()});
  tally_.Reach("training", scope.generation());
}

void StandIn::TakeDueSteps() {
  if (!worker_.training() || stage_ != Stage::kStepping) return;
  const stored::v1::Generation& generation = worker_.generation();
  const int64_t last = generation.spec().max_steps();
  const int64_t due = std::min(generation.step() + (absl::Now() - first_step_) / kStepTime, last);
  while (worker_.state()->step < due) {
    worker_.ApplyStep();
    if (worker_.state()->step % kStepsPerValidation == 0) worker_.Validate();
  }
  if (due < last && !worker_.wants_stop()) return;
  const bool has_result = due == last && rank_ == 0;
  worker_.EndGeneration("", has_result ? StageResult(worker_.report().job_uid(), generation) : "");
  Report();
}

void StandIn::Report() {
  has_news_ = writing_;
  if (std::exchange(writing_, true)) return;
  ++tally_.reports;
  outgoing_.Clear();
  if (worker_.report().sequence() == 0) *outgoing_.mutable_hello() = worker_.hello();
  protocol::v1::Report& report = *outgoing_.mutable_report() = worker_.NextReport();
  FillOut(report);
  if (worker_.training() && rank_ != 0) report.clear_metrics();
  KeepUnsent(*report.mutable_metrics(), &protocol::v1::StepMetrics::step, sent_step_);
  KeepUnsent(*report.mutable_notes(), &protocol::v1::Note::number, sent_note_);
  StartWrite(&outgoing_);

  const int peers = rank_ == 0 ? 1 : worker_.generation().members_size();
  next_report_ = absl::Now() + ReportInterval(heartbeat_timeout_.value_or(absl::Seconds(1)),
                                              worker_.training() ? peers : 0);
}

}  // namespace muster::load
