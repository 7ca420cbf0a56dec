#include "server/core/job_output.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "common/job_length.h"
#include "common/output_layout.h"
#include "common/strategy_kind.h"

namespace muster {
namespace {

constexpr double kRateWindowSeconds = 1;

// After a loss, an averaging job may validate another model, or other rows, at the same step.
bool Supersedes(const v1::Validation& next, const v1::Validation& known) {
  return next.step() > known.step() ||
         (next.step() == known.step() && next.SerializeAsString() != known.SerializeAsString());
}

}  // namespace

void JobOutput::OnReport(const protocol::v1::Report& report, Seat& seat) {
  if (report.has_counters()) ObserveProgress(report);
  if (!report.metrics().empty()) {
    ++tasks_in_hand_;
    journal_->Queue(OutputTask::Log{{report.metrics().begin(), report.metrics().end()}});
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
    ++tasks_in_hand_;
    journal_->Queue(OutputTask::Handle{seat.stored.id(), note, seat.worker()});
  }
}

void JobOutput::ObserveProgress(const protocol::v1::Report& report) {
  const stored::v1::Counters& counters = report.counters();
  v1::Job& job = journal_->Observe();
  if (counters.step() < job.step()) return;
  job.set_step(counters.step());
  v1::Progress& progress = *job.mutable_progress();
  const int64_t steps_per_epoch = std::max<int64_t>(report.steps_per_epoch(), 1);
  if (!Averages(job.spec())) progress.set_total_steps(TotalSteps(job.spec(), steps_per_epoch));
  progress.set_epoch(EpochOf(counters.step(), steps_per_epoch));
  if (counters.has_rounds()) {
    const stored::v1::Rounds& rounds = counters.rounds();
    progress.set_total_steps(rounds.total_steps());
    progress.set_epoch(rounds.epoch());
    progress.set_rounds(rounds.done());
    progress.set_period_steps(rounds.period_steps());
    *progress.mutable_usage() = rounds.usage();
  }
  // An update may have set a limit that the job is already past.
  if (progress.total_steps() > 0)
    progress.set_total_steps(std::max(progress.total_steps(), counters.step()));
  *progress.mutable_phase_seconds() = counters.phase_seconds();
  progress.set_loss(counters.loss());
  progress.set_examples(counters.examples());
  progress.set_train_seconds(counters.train_seconds());
  progress.set_skipped_steps(counters.step() - counters.updates());

  const double seconds = counters.train_seconds() - rate_start_.train_seconds();
  const auto examples = static_cast<double>(counters.examples() - rate_start_.examples());
  if (seconds >= kRateWindowSeconds || (seconds > 0 && rate_start_.step() == 0)) {
    progress.set_examples_per_second(examples / seconds);
  }
  if (seconds >= kRateWindowSeconds || examples < 0) rate_start_ = counters;
}

void JobOutput::OnLogged(const OutputTask::Log& log, const absl::Status& status) {
  --tasks_in_hand_;
  // Lines that cannot be written are no reason to stop training.
  logged_step_ = std::max(logged_step_, log.metrics.back().step());
  if (status.ok()) return;
  journal_->AddNotice(absl::StrCat("metrics cannot be written: ", status.message()), logged_step_);
}

void JobOutput::OnHandled(const OutputTask::Handle& handle, const absl::Status& status,
                          Roster& roster) {
  --tasks_in_hand_;
  if (const auto held = roster.find(handle.worker);
      held != roster.end() && held->second.stored.id() == handle.seat) {
    held->second.handled_note = handle.note.number();
  }
  if (!handle.note.has_checkpoint()) {
    if (!status.ok()) journal_->AddNotice(std::string(status.message()), journal_->job().step());
    return;
  }

  const protocol::v1::WrittenCheckpoint& written = handle.note.checkpoint();
  const int64_t step = written.manifest().counters().step();
  const bool answers = written.request() > journal_->record().checkpoints_answered();
  if (answers) {
    journal_->Change().set_checkpoints_answered(written.request());
    checkpoint_error_ = status.message();
  }
  if (!status.ok()) {
    unsaveable_step_ = step;
    journal_->AddNotice(absl::StrCat("a checkpoint failed: ", status.message()), step);
    return;
  }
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
  if (rewound_ == step) return true;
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
  if (!status.ok()) journal_->AddNotice(std::string(status.message()), rewind.step);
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

bool JobOutput::IsUnsaveable(int64_t step) const {
  return unsaveable_step_ == step && journal_->job().checkpoint().step() != step;
}

bool JobOutput::SecureState(int64_t step) {
  // Before its first generation, a job's state can be made again from where it came.
  if (journal_->job().generation() == 0) return true;
  if (journal_->job().checkpoint().step() == step || unsaveable_step_ == step) return true;
  if (!checkpoint_wanted()) RequestCheckpoint();
  return false;
}

}  // namespace muster
