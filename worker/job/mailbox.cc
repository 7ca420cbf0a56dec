#include "worker/job/mailbox.h"

#include <algorithm>

#include <absl/log/absl_log.h>

#include "common/base/proto_time.h"
#include "common/base/storage_address.h"
#include "common/base/text.h"
#include "common/storage/files.h"

namespace muster {
namespace {

using protocol::v1::Assignment;
using protocol::v1::Note;
using protocol::v1::Report;

// What a worker keeps while the coordinator is away. Beyond these, the oldest go.
constexpr size_t kMaxMetrics = 500'000;
constexpr size_t kMaxNotes = 100'000;
constexpr size_t kMaxLogLines = 500;
// A seat's first lines are sent at once, in case the process dies. A flood waits for the
// heartbeats.
constexpr int64_t kUrgentLogLines = 100;
constexpr int kMaxUncommittedCheckpoints = 2;
// A commit there takes more requests than writing the files does.
constexpr int kMaxUncommittedObjectCheckpoints = 8;
// A longer backlog goes in several reports, far below gRPC's limit on a message.
constexpr size_t kReportBytes = 1 << 20;
// Half of what the file that holds it may have.
constexpr size_t kMaxBacklogBytes = 128 << 20;

// Adds the items after `sent` until the report is full. Returns whether none is left.
template <typename Item, typename Key>
bool AddUnsent(const std::deque<Item>& items, Key key, int64_t& sent, size_t& bytes,
               google::protobuf::RepeatedPtrField<Item>& field) {
  for (auto item = std::ranges::upper_bound(items, sent, {}, key); item != items.end(); ++item) {
    if (bytes >= kReportBytes) return false;
    bytes += item->ByteSizeLong();
    *field.Add() = *item;
    sent = std::invoke(key, *item);
  }
  return true;
}

bool AsksToTrain(const Assignment& assignment, int64_t generation) {
  return assignment.train() && assignment.generation_number() == generation;
}

}  // namespace

bool Mailbox::IsCurrentSeat() const {
  return assignment_.job_uid() == report_.job_uid() && assignment_.seat() == report_.seat();
}

void Mailbox::Apply() {
  const bool current = IsCurrentSeat();
  stop_ = assignment_.stop();
  checkpoint_request_ = current ? assignment_.checkpoint_request() : 0;
  weights_request_ = current ? assignment_.weights_request() : 0;
  if (!current) return;
  while (!notes_.empty() && notes_.front().number() <= assignment_.handled_note())
    notes_.pop_front();
  while (!metrics_.empty() && metrics_.front().step() <= assignment_.logged_step())
    metrics_.pop_front();
}

Mailbox::Summary Mailbox::Summarize() {
  const absl::MutexLock lock(mutex_);
  time_split_.Observe(report_);
  const int64_t generation =
      IsCurrentSeat() ? assignment_.generation_number() : report_.generation();
  return {.job = {job_name_, generation, report_.counters().step()},
          .phase = report_.phase(),
          .time = time_split_.total(),
          .in_contact = in_contact_,
          .draining = draining_};
}

void Mailbox::PostLogLine(absl::Time time, absl::LogSeverity severity, std::string_view text) {
  const absl::MutexLock lock(mutex_);
  if (report_.job_uid().empty()) return;
  protocol::v1::LoggedLine line;
  line.set_number(log_.empty() ? 1 : log_.back().number() + 1);
  *line.mutable_time() = ToProto(time);
  line.set_severity(static_cast<int>(severity));
  line.set_step(report_.counters().step());
  line.set_text(Printable(text));
  news_ |= line.number() <= kUrgentLogLines;
  if (log_.size() == kMaxLogLines) log_.pop_front();
  log_.push_back(std::move(line));
}

void Mailbox::Deliver(const Assignment* assignment) {
  absl::ReleasableMutexLock lock(mutex_);
  assignment_ = assignment == nullptr ? Assignment() : *assignment;
  Apply();
  if (IsCurrentSeat() && AsksToTrain(assignment_, report_.generation())) return;
  // An abort calls into libraries that may log, and a line of the log takes a summary.
  std::stop_source abort = abort_;
  lock.Release();
  abort.request_stop();
}

Report Mailbox::NextReport(Cursor& cursor) {
  const absl::MutexLock lock(mutex_);
  news_ = false;
  time_split_.Observe(report_);
  Report report = report_;
  report.set_sequence(++last_report_);
  report.set_draining(draining_);
  if (cursor.session != session_) cursor = {.session = session_};
  if (first_step_time_) {
    const StepTime now = StepTime::clock::now();
    *report.mutable_since_first_step() = ToProto(absl::FromChrono(now - *first_step_time_));
    *report.mutable_since_last_step() = ToProto(absl::FromChrono(now - last_step_time_));
  }
  size_t bytes = 0;
  // These come first, since a report of a failure is the last that the coordinator hears.
  AddUnsent(log_, &protocol::v1::LoggedLine::number, cursor.line, bytes, *report.mutable_log());
  // Every worker has every line. The others hand theirs over when a generation ends, in case
  // the first worker has died with some unsent.
  const bool sends_metrics = first_worker_ || report_.phase() != Report::TRAINING;
  const bool complete =
      (!sends_metrics || AddUnsent(metrics_, &protocol::v1::StepMetrics::step, cursor.step, bytes,
                                   *report.mutable_metrics())) &&
      AddUnsent(notes_, &Note::number, cursor.note, bytes, *report.mutable_notes());
  if (!complete) {
    // The coordinator must not act on the end of a generation before it has all that came before.
    if (report.phase() == Report::READY) report.set_phase(Report::TRAINING);
    PostActivity();
    news_ = true;
  }
  report.set_activity(activity());
  return report;
}

void Mailbox::AwaitNews(absl::Duration limit) {
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(&news_), limit);
}

void Mailbox::Nudge() {
  Announce([](Report& /*report*/) {});
}

void Mailbox::Drain() {
  draining_ = true;
  Nudge();
}

void Mailbox::set_in_contact(bool in_contact) {
  // Under the lock, so that AwaitAssignment looks again.
  const absl::MutexLock lock(mutex_);
  in_contact_ = in_contact;
}

void Mailbox::AllowExit() {
  exit_allowed_ = true;
  Nudge();
}

bool Mailbox::MayExit() const {
  const Report::Phase now = phase();
  const bool may_hold_state = now == Report::READY || now == Report::TRAINING;
  return exit_allowed_ || (must_save_alone() && !may_hold_state);
}

void Mailbox::AbortGeneration() {
  absl::ReleasableMutexLock lock(mutex_);
  std::stop_source abort = abort_;
  lock.Release();
  abort.request_stop();
}

int64_t Mailbox::activity() const { return activity_ + WriteActivity(); }

int64_t Mailbox::checkpoint_step() const {
  const absl::MutexLock lock(mutex_);
  return assignment_.checkpoint_step();
}

Report::Phase Mailbox::phase() const {
  const absl::MutexLock lock(mutex_);
  return report_.phase();
}

Assignment Mailbox::AwaitAssignment(absl::FunctionRef<bool(const Assignment&)> wanted,
                                    absl::Duration limit) {
  const auto arrived = [&] {
    mutex_.AssertReaderHeld();
    return wanted(assignment_);
  };
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(&arrived), limit);
  return assignment_;
}

void Mailbox::TakeSeat(const Assignment& assignment) {
  const absl::MutexLock lock(mutex_);
  report_.Clear();
  report_.set_job_uid(assignment.job_uid());
  report_.set_seat(assignment.seat());
  if (!assignment.job_uid().empty()) report_.set_phase(Report::LOADING);
  job_name_ = assignment.spec().name();
  in_object_store_ = IsObjectAddress(assignment.spec().output());
  has_sites_ = assignment.spec().data().has_private_();
  time_split_ = {};
  notes_.clear();
  metrics_.clear();
  log_.clear();
  first_step_time_.reset();
  last_note_ = 0;
  ++session_;
  news_ = true;
}

void Mailbox::Announce(absl::FunctionRef<void(Report&)> change) {
  const absl::MutexLock lock(mutex_);
  change(report_);
  news_ = true;
}

std::stop_token Mailbox::BeginGeneration(int64_t number, bool first_worker) {
  const absl::MutexLock lock(mutex_);
  report_.set_phase(Report::TRAINING);
  report_.set_generation(number);
  report_.clear_error();
  report_.clear_fatal();
  report_.clear_output_error();
  report_.clear_result();
  first_worker_ = first_worker;
  abort_ = std::stop_source();
  // A newer assignment may have come since the caller took this one.
  Apply();
  if (!IsCurrentSeat() || !AsksToTrain(assignment_, number)) abort_.request_stop();
  return abort_.get_token();
}

bool Mailbox::CheckpointsPileUp() const {
  const absl::MutexLock lock(mutex_);
  const auto uncommitted = std::ranges::count_if(notes_, &Note::has_checkpoint);
  return in_contact_ ? in_object_store_ && uncommitted >= kMaxUncommittedObjectCheckpoints
                     : uncommitted >= kMaxUncommittedCheckpoints;
}

std::vector<std::string> Mailbox::WithdrawOldCheckpoints() {
  const absl::MutexLock lock(mutex_);
  std::vector<std::string> folders;
  int newer = 0;
  for (int64_t index = std::ssize(notes_) - 1; !in_contact_ && index >= 0; --index) {
    const protocol::v1::WrittenCheckpoint& written = notes_[index].checkpoint();
    if (!notes_[index].has_checkpoint() || !written.error().empty()) continue;
    const stored::v1::Counters& counters = written.manifest().counters();
    const bool is_best = counters.standing().best_step() == counters.step();
    if (++newer <= kMaxUncommittedCheckpoints || is_best || written.request() != 0) continue;
    folders.push_back(written.folder());
    notes_.erase(notes_.begin() + index);
  }
  return folders;
}

Report Mailbox::Backlog(int64_t step) const {
  const absl::MutexLock lock(mutex_);
  Report backlog;
  backlog.set_steps_per_epoch(report_.steps_per_epoch());
  size_t bytes = 0;
  for (const protocol::v1::StepMetrics& line : metrics_) {
    bytes += line.ByteSizeLong();
    if (line.step() > step || bytes > kMaxBacklogBytes) break;
    *backlog.add_metrics() = line;
  }
  for (const Note& note : notes_) {
    if (note.has_validation() && note.validation().step() <= step) *backlog.add_notes() = note;
  }
  return backlog;
}

void Mailbox::PostCounters(const stored::v1::Counters& counters) {
  PostActivity();
  const absl::MutexLock lock(mutex_);
  if (report_.has_counters() && counters.step() > report_.counters().step()) {
    last_step_time_ = StepTime::clock::now();
    const double seconds = counters.train_seconds() - report_.counters().train_seconds();
    if (!first_step_time_) {
      first_step_time_ = last_step_time_ - absl::ToChronoNanoseconds(absl::Seconds(seconds));
    }
  }
  *report_.mutable_counters() = counters;
  if (!counters.has_rounds()) return;
  // They grow with the job, and of all that, the coordinator needs only the rounds of each site.
  stored::v1::Rounds& reported = *report_.mutable_counters()->mutable_rounds();
  reported.clear_partitions();
  reported.clear_columns();
  if (!has_sites_) return;
  for (const auto& site : counters.rounds().partitions()) {
    reported.add_partitions()->set_rounds(site.rounds());
  }
}

void Mailbox::PostMetrics(const protocol::v1::StepMetrics& metrics) {
  const absl::MutexLock lock(mutex_);
  if (metrics_.size() == kMaxMetrics) metrics_.pop_front();
  metrics_.push_back(metrics);
}

void Mailbox::PostNote(Note note) {
  const absl::MutexLock lock(mutex_);
  note.set_number(++last_note_);
  news_ |= note.has_checkpoint();
  if (notes_.size() == kMaxNotes) notes_.pop_front();
  notes_.push_back(std::move(note));
}

void Mailbox::PostNotice(int64_t step, const std::string& text) {
  ABSL_LOG(INFO) << text;
  Note note;
  note.mutable_notice()->set_step(step);
  note.mutable_notice()->set_text(Printable(text));
  PostNote(std::move(note));
}

void Mailbox::AwaitNotesHandled(absl::Duration limit) {
  const auto handled = [this] {
    mutex_.AssertReaderHeld();
    return notes_.empty() || !IsCurrentSeat();
  };
  const absl::MutexLock lock(mutex_);
  news_ = true;
  mutex_.AwaitWithTimeout(absl::Condition(&handled), limit);
}

}  // namespace muster
