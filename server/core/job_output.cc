#include "server/core/job_output.h"

#include <absl/strings/str_cat.h>

#include "common/spec/job_length.h"
#include "common/spec/output_layout.h"
#include "common/spec/strategy_kind.h"

namespace muster {
namespace {

constexpr double kRateWindowSeconds = 1;
// Half of what a worker keeps, since training goes on until the stop is heard.
constexpr int64_t kMaxUnwrittenLines = 250'000;
// A checkpoint that fails has held up training all the same.
constexpr absl::Duration kCheckpointPauseInTraining = absl::Seconds(30);

// No write shows what happens to the output of a job that does not train.
constexpr absl::Duration kIdleLookInterval = absl::Seconds(2);

void CountRoundsOfSites(const v1::JobSpec& spec, const stored::v1::Rounds& rounds,
                        v1::Progress& progress) {
  progress.clear_sites();
  for (int index = 0; const std::string& name : spec.data().private_().sites()) {
    v1::Site& site = *progress.add_sites();
    site.set_name(name);
    if (index < rounds.partitions_size()) site.set_rounds(rounds.partitions(index++).rounds());
  }
}

// After a loss, an averaging job may validate another model, or other rows, at the same step.
bool Supersedes(const v1::Validation& next, const v1::Validation& known) {
  return next.step() > known.step() ||
         (next.step() == known.step() && next.SerializeAsString() != known.SerializeAsString());
}

}  // namespace

void JobOutput::OnReport(const protocol::v1::Report& report, Seat& seat) {
  if (report.has_counters()) ObserveProgress(report);
  if (!report.metrics().empty()) {
    Queue(OutputTask::Log{{report.metrics().begin(), report.metrics().end()}});
  }
  for (const protocol::v1::Note& note : report.notes()) {
    if (note.number() <= seat.seen_note) continue;
    seat.seen_note = note.number();
    if (note.has_notice()) journal_->AddNotice(note.notice().text(), note.notice().step());
    // Every worker reports each validation, and they may arrive out of turn.
    const v1::Job& job = journal_->job();
    if (note.has_validation() &&
        (Supersedes(note.validation(), job.validation()) || job.validation().step() > job.step())) {
      *journal_->Change().mutable_job()->mutable_validation() = note.validation();
    }
    if (note.has_validation()) best_.OnValidation(note.validation());
    Queue(OutputTask::Handle{seat.stored.id(), note, seat.worker()});
  }
  if (!report.has_counters() || report.counters().step() < journal_->job().step()) return;
  goodput_.Observe(report);
  best_.OnStanding(report.counters().standing());
}

void JobOutput::Queue(decltype(OutputTask::work) work) {
  ++tasks_in_hand_;
  journal_->Queue(std::move(work));
}

void JobOutput::ObserveProgress(const protocol::v1::Report& report) {
  const stored::v1::Counters& counters = report.counters();
  v1::Job& job = journal_->Observe();
  if (counters.step() < job.step()) return;
  job.set_step(counters.step());
  if (counters.virtual_devices() > 0 && !job.spec().has_virtual_devices()) {
    journal_->Change().mutable_job()->mutable_spec()->set_virtual_devices(
        counters.virtual_devices());
  }
  v1::Progress& progress = *job.mutable_progress();
  const int64_t steps_per_epoch = std::max<int64_t>(report.steps_per_epoch(), 1);
  if (!Averages(job.spec())) {
    progress.set_total_steps(
        EndOfCooldown(job.spec()).value_or(TotalSteps(job.spec(), steps_per_epoch)));
  }
  progress.set_epoch(EpochOf(counters.step(), steps_per_epoch));
  if (counters.has_rounds()) {
    const stored::v1::Rounds& rounds = counters.rounds();
    progress.set_total_steps(rounds.total_steps());
    progress.set_epoch(rounds.epoch());
    progress.set_rounds(rounds.done());
    progress.set_period_steps(rounds.period_steps());
    *progress.mutable_usage() = rounds.usage();
    CountRoundsOfSites(job.spec(), rounds, progress);
  }
  // An update may have set a limit that the job is already past.
  if (progress.total_steps() > 0)
    progress.set_total_steps(std::max(progress.total_steps(), counters.step()));
  *progress.mutable_phase_seconds() = counters.phase_seconds();
  progress.set_loss(counters.loss());
  progress.set_examples(counters.examples());
  progress.set_tokens(counters.tokens());
  progress.set_train_seconds(counters.train_seconds());
  progress.set_skipped_steps(counters.step() - counters.updates());

  const double seconds = counters.train_seconds() - rate_start_.train_seconds();
  const auto examples = static_cast<double>(counters.examples() - rate_start_.examples());
  if (seconds >= kRateWindowSeconds || (seconds > 0 && rate_start_.step() == 0)) {
    progress.set_examples_per_second(examples / seconds);
    progress.set_tokens_per_second(static_cast<double>(counters.tokens() - rate_start_.tokens()) /
                                   seconds);
  }
  if (seconds >= kRateWindowSeconds || examples < 0) rate_start_ = counters;
}

absl::Status JobOutput::OnDone(const OutputTask& task, const absl::Status& status, Roster& roster) {
  if (!task.notice.empty()) journal_->AddNotice(task.notice, journal_->job().step());
  if (const auto* rewind = std::get_if<OutputTask::Rewind>(&task.work)) {
    return OnRewound(*rewind, status);
  }
  --tasks_in_hand_;
  // Once the logs are failing, only a Flush tries to write them.
  if (const auto* handle = std::get_if<OutputTask::Handle>(&task.work)) {
    const auto held = roster.find(handle->worker);
    if (held != roster.end() && held->second.stored.id() == handle->seat) {
      held->second.handled_note = handle->note.number();
    }
    if (handle->note.has_checkpoint()) {
      OnCommitted(handle->note.checkpoint(), status);
    } else if (!logs_.failing()) {
      OnLogged(status);
    }
  } else if (const auto* collect = std::get_if<OutputTask::Collect>(&task.work)) {
    OnCollected(*collect, status);
  } else if (std::holds_alternative<OutputTask::Publish>(task.work)) {
    OnPublished(status);
  } else {
    if (const auto* log = std::get_if<OutputTask::Log>(&task.work)) {
      logged_step_ = std::max(logged_step_, log->metrics.back().step());
    }
    const auto* flush = std::get_if<OutputTask::Flush>(&task.work);
    if (flush != nullptr) OnFlushed(*flush);
    if (flush != nullptr || !logs_.failing()) OnLogged(status);
  }
  return absl::OkStatus();
}

void JobOutput::OnFlushed(const OutputTask::Flush& flush) {
  flushing_ = false;
  if (!flush.checkpoint_is_gone || flush.checkpoint != journal_->job().checkpoint().path()) return;
  journal_->AddNotice(flush.checkpoint + " has been deleted", journal_->job().step());
  journal_->Change().mutable_job()->clear_checkpoint();
}

void JobOutput::OnLogged(const absl::Status& status) {
  if (!logs_.Record(status, journal_->now())) return;
  backlog_start_ = journal_->job().step();
  journal_->AddNotice(absl::StrCat("metrics cannot be written: ", status.message()),
                      backlog_start_);
}

void JobOutput::OnCommitted(const protocol::v1::WrittenCheckpoint& written,
                            const absl::Status& status) {
  const int64_t step = written.manifest().counters().step();
  const bool answers = written.request() > journal_->record().checkpoints_answered();
  if (answers) journal_->Change().set_checkpoints_answered(written.request());
  if (checkpoint_.Record(status, journal_->now())) {
    journal_->AddNotice(absl::StrCat("a checkpoint failed: ", status.message()), step);
  }
  if (!status.ok()) return;
  ++checkpoints_;
  v1::Checkpoint& checkpoint = *journal_->Change().mutable_job()->mutable_checkpoint();
  checkpoint.set_step(step);
  checkpoint.set_path(
      absl::StrCat(journal_->spec().output(), "/", layout::kCheckpoints, "/", written.folder()));
  if (answers) {
    journal_->AddEvent(v1::Event::CHECKPOINTED,
                       absl::StrCat("saved step ", step, " in ", checkpoint.path()));
  }
}

bool JobOutput::RewindTo(int64_t step) {
  if (rewinding_) return false;
  // A rewind that has failed is kept only in memory, so the job must not go on with another history
  // than the output has.
  const bool goes_back = journal_->job().step() > step || journal_->record().restorer() != 0;
  if (rewound_ == step) return !goes_back || !logs_.failing();
  rewinding_ = true;
  journal_->Queue(OutputTask::Rewind{.step = step, .first = !journal_->record().output_opened()});
  return false;
}

absl::Status JobOutput::OnRewound(const OutputTask::Rewind& rewind, const absl::Status& status) {
  rewinding_ = false;
  rewound_ = rewind.step;
  logged_step_ = std::min(logged_step_, rewind.step);
  if (journal_->job().checkpoint().step() > rewind.step) {
    journal_->Change().mutable_job()->clear_checkpoint();
  }
  if (rewind.first) {
    journal_->Change().set_output_opened(status.ok());
    return status;
  }
  if (!logs_.failing()) OnLogged(status);
  return absl::OkStatus();
}

int64_t JobOutput::RequestCheckpoint() {
  const int64_t request = journal_->record().checkpoints_requested() + 1;
  journal_->Change().set_checkpoints_requested(request);
  return request;
}

bool JobOutput::checkpoint_wanted() const {
  return journal_->record().checkpoints_requested() > journal_->record().checkpoints_answered();
}

bool JobOutput::SecureState(int64_t step) {
  // Before its first generation, a job's state can be made again from where it came.
  if (journal_->job().generation() == 0 || journal_->job().checkpoint().step() == step) return true;
  // One of that step may be about to be committed.
  if (!checkpoint_wanted() && caught_up() && checkpoint_.MayTry(journal_->now()))
    RequestCheckpoint();
  return false;
}

void JobOutput::Retry(bool has_or_wants_workers) {
  const absl::Time now = journal_->now();
  const bool trains = journal_->record().has_running();
  if (trains || journal_->job().generation() == 0 || last_look_ == absl::InfinitePast()) {
    last_look_ = now;
  }
  const bool look_is_due = has_or_wants_workers && now - last_look_ >= kIdleLookInterval;
  if (!flushing_ && (logs_.failing() ? logs_.MayTry(now) : look_is_due)) {
    flushing_ = true;
    last_look_ = now;
    Queue(OutputTask::Flush{.checkpoint = journal_->job().checkpoint().path()});
  }
  if (checkpoint_.failing() && !checkpoint_wanted() && !result_.failing() &&
      (trains ? checkpoint_.MayTry(now, kCheckpointPauseInTraining) : checkpoint_.MayTry(now))) {
    RequestCheckpoint();
  }
}

bool JobOutput::CollectFromLostSeats(absl::Time since) {
  const auto& seats = journal_->record().lost_seats();
  if (seats.empty() || collected_until_ >= since) return true;
  if (caught_up() && checkpoint_.MayTry(journal_->now())) {
    collection_start_ = journal_->now();
    Queue(OutputTask::Collect{.seats = {seats.begin(), seats.end()}});
  }
  return false;
}

void JobOutput::OnCollected(const OutputTask::Collect& collect, const absl::Status& status) {
  checkpoint_.Record(status, journal_->now());
  if (!status.ok()) return;
  exited_ = collect.exited;
  if (collect.reports.empty()) collected_until_ = collection_start_;
  for (const protocol::v1::Report& report : collect.reports) {
    Seat gone;
    OnReport(report, gone);
  }
}

void JobOutput::OnResultFailed(const std::string& error) {
  if (result_.Record(absl::UnavailableError(error), journal_->now())) {
    journal_->AddNotice("cannot save the model yet: " + error, journal_->job().step());
  }
  // It makes the output again, if that is what is missing.
  Queue(OutputTask::Flush{});
}

void JobOutput::Publish() {
  if (!caught_up() || !MayTryResult()) return;
  Queue(OutputTask::Publish{journal_->record().result(), journal_->job()});
}

void JobOutput::OnPublished(const absl::Status& status) {
  if (status.ok()) return;
  OnResultFailed(std::string(status.message()));
  // The staged files are gone, so the workers must write them again.
  if (absl::IsNotFound(status)) journal_->Change().clear_result();
}

const std::string& JobOutput::error() const {
  if (result_.failing()) return result_.error();
  return checkpoint_.failing() ? checkpoint_.error() : logs_.error();
}

bool JobOutput::backlog_is_full() const {
  return logs_.failing() &&
         (journal_->job().step() - backlog_start_) / journal_->spec().log_every() >=
             kMaxUnwrittenLines;
}

void JobOutput::Acknowledge(const Seat& seat, protocol::v1::Assignment& assignment) const {
  assignment.set_checkpoint_step(journal_->job().checkpoint().step());
  if (logs_.failing()) return;
  assignment.set_logged_step(logged_step_);
  assignment.set_handled_note(seat.handled_note);
}

}  // namespace muster
