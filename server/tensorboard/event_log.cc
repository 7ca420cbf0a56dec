#include "server/tensorboard/event_log.h"

#include <algorithm>
#include <charconv>

#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>
#include <absl/time/clock.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/protocol/validation_scores.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "muster/stored/v1/tensorboard.pb.h"
#include "server/tensorboard/records.h"

namespace muster {
namespace {

using Event = stored::v1::TensorBoardEvent;

constexpr std::string_view kFolder = "tensorboard";
// TensorBoard reads the files that have "tfevents" in their names, in the order of those.
constexpr std::string_view kPrefix = "events.out.tfevents.muster-";
constexpr std::string_view kValidationLoss = "validation/loss";
constexpr int64_t kMaxUnwrittenBytes = 64 << 20;

// A full file is followed by a new one, which bounds what a restart reads. An object is full before
// appending would give it a tail (common/storage/tail.h), which TensorBoard could not read.
int64_t FullBytes(const std::string& output) {
  return IsObjectAddress(output) ? 256 << 10 : 4 << 20;
}

// 0 for a file that is not ours.
int64_t NumberOf(std::string_view path) {
  std::string_view name = path.substr(path.rfind('/') + 1);
  int64_t number = 0;
  if (absl::ConsumePrefix(&name, kPrefix)) {
    std::from_chars(name.data(), name.data() + name.size(), number);
  }
  return number;
}

Event EventAt(int64_t step) {
  Event event;
  event.set_wall_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
  event.set_step(step);
  return event;
}

void AddScalar(Event& event, std::string_view tag, double value) {
  Event::Scalar& scalar = *event.mutable_summary()->add_scalars();
  scalar.set_tag(tag);
  scalar.set_value(static_cast<float>(value));
}

std::string Framed(const Event& event) { return FrameRecord(event.SerializeAsString()); }

std::string VersionRecord() {
  Event event = EventAt(0);
  event.set_file_version("brain.Event:2");
  return Framed(event);
}

std::string StartRecord(int64_t step) {
  Event event = EventAt(step);
  event.mutable_session()->set_start(true);
  return Framed(event);
}

std::string TrainingRecord(const protocol::v1::StepMetrics& line) {
  Event event = EventAt(line.step());
  event.set_wall_time(line.time());
  AddScalar(event, "train/loss", line.loss());
  AddScalar(event, "train/learning_rate", line.learning_rate());
  AddScalar(event, "train/workers", line.workers());
  if (line.has_gradient_norm()) AddScalar(event, "train/gradient_norm", line.gradient_norm());
  return Framed(event);
}

std::string ValidationRecord(const v1::Validation& result) {
  Event event = EventAt(result.step());
  for (const auto& [name, value] : ScoresOf(result)) AddScalar(event, "validation/" + name, value);
  if (result.has_ema()) {
    for (const auto& [name, value] : ScoresOf(result.ema()))
      AddScalar(event, "validation/ema/" + name, value);
  }
  return Framed(event);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> EventFiles(const std::string& output) {
  const std::string folder = JoinPath(output, kFolder);
  std::vector<std::string> paths;
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(folder));
  if (!facts.is_folder()) return paths;
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(folder));
  for (const std::string& name : names) {
    if (NumberOf(name) > 0) paths.push_back(JoinPath(folder, name));
  }
  return paths;
}

void EventLog::End::Rewind(int64_t step) {
  training_step = std::min(training_step, step);
  validation_step = std::min(validation_step, step);
}

absl::Status EventLog::Append(std::span<const protocol::v1::StepMetrics> lines) {
  MUSTER_RETURN_IF_ERROR(Open());
  for (const protocol::v1::StepMetrics& line : lines) {
    if (line.step() <= end_->training_step || unwritten_.size() > kMaxUnwrittenBytes) continue;
    end_->training_step = line.step();
    unwritten_ += TrainingRecord(line);
  }
  return Flush();
}

absl::Status EventLog::Append(std::span<const v1::Validation> validations) {
  MUSTER_RETURN_IF_ERROR(Open());
  for (const v1::Validation& validation : validations) {
    if (validation.step() <= end_->validation_step || unwritten_.size() > kMaxUnwrittenBytes)
      continue;
    end_->validation_step = validation.step();
    unwritten_ += ValidationRecord(validation);
  }
  return Flush();
}

absl::Status EventLog::Rewind(int64_t step) {
  owed_rewind_ = std::min(step, owed_rewind_.value_or(step));
  MUSTER_RETURN_IF_ERROR(Open());
  return Flush();
}

absl::Status EventLog::Open() {
  if (!end_) {
    MUSTER_ASSIGN_OR_RETURN(end_, FindEnd());
  }
  const std::optional<int64_t> step = std::exchange(owed_rewind_, std::nullopt);
  // A job that never logs a step leaves no file.
  if (step && (end_->number > 0 || !unwritten_.empty())) {
    end_->Rewind(*step);
    unwritten_ += StartRecord(*step + 1);
  }
  return absl::OkStatus();
}

absl::StatusOr<EventLog::End> EventLog::FindEnd() const {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> paths, EventFiles(output_));
  if (paths.empty()) return End();
  End end{.number = NumberOf(paths.back())};
  // What cannot be read is left as it is, and a new file follows it.
  const std::string content = ReadFile(paths.back(), 2 * kMaxUnwrittenBytes).value_or("");
  std::string_view rest = content;
  Event event;
  while (const std::optional<std::string_view> record = TakeRecord(rest)) {
    if (!event.ParseFromString(*record)) continue;
    if (event.has_session()) end.Rewind(event.step() - 1);
    if (event.summary().scalars().empty()) continue;
    const bool validates = event.summary().scalars(0).tag() == kValidationLoss;
    (validates ? end.validation_step : end.training_step) = event.step();
  }
  // TensorBoard reads nothing after a torn record.
  if (rest.empty() && paths.back() == PathOf(end.number)) end.bytes = std::ssize(content);
  return end;
}

std::string EventLog::PathOf(int64_t number) const {
  return JoinPath(JoinPath(output_, kFolder),
                  absl::StrFormat("%s%08d-%s", kPrefix, number, layout::Tag(job_uid_)));
}

absl::Status EventLog::Flush() {
  if (unwritten_.empty()) return absl::OkStatus();
  // An error may leave a torn record, after which only a new file will do.
  const int64_t bytes = std::exchange(end_->bytes, 0);
  if (bytes > 0 && bytes + std::ssize(unwritten_) < FullBytes(output_)) {
    MUSTER_RETURN_IF_ERROR(AppendToFile(PathOf(end_->number), unwritten_));
    end_->bytes = bytes + std::ssize(unwritten_);
  } else {
    // TensorBoard does not take a run's first start for a rewind.
    const std::string content =
        VersionRecord() + (end_->number == 0 ? StartRecord(0) : "") + unwritten_;
    MUSTER_RETURN_IF_ERROR(CreateFolders(JoinPath(output_, kFolder)));
    MUSTER_RETURN_IF_ERROR(WriteFile(PathOf(end_->number + 1), content));
    ++end_->number;
    end_->bytes = std::ssize(content);
  }
  unwritten_.clear();
  return absl::OkStatus();
}

}  // namespace muster
