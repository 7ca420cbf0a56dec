#include "server/cli/follow.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <sstream>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>
#include <indicators/progress_bar.hpp>
#include <indicators/terminal_size.hpp>

#include "common/base/proto_json.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/protocol/job_state.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "server/cli/format.h"

namespace muster {
namespace {

constexpr absl::Duration kLongestOutage = absl::Minutes(5);
constexpr absl::Duration kRetryPause = absl::Milliseconds(100);
constexpr int kLongestBar = 30;
constexpr int kUsualColumns = 80;
constexpr int64_t kMaxSummaryBytes = 256 << 20;
constexpr const char* kEraseLine = "\r\033[K";

// Shows a job on standard output as it changes: with a progress bar on a terminal, and otherwise
// as plain lines, at most one of progress each second.
class Display {
 public:
  Display() = default;
  Display(const Display&) = delete;
  Display& operator=(const Display&) = delete;
  ~Display() { EraseBar(); }

  void Show(const v1::Job& job);
  void Say(const std::string& line);

 private:
  void DrawBar(const v1::Job& job, const std::string& text);
  void EraseBar();

  bool terminal_ = isatty(STDOUT_FILENO) == 1;
  bool bar_drawn_ = false;
  int64_t last_event_ = 0;
  int64_t last_validation_ = 0;
  absl::Time last_validation_time_ = absl::InfinitePast();
  std::string last_line_;
  absl::Time last_line_time_ = absl::Now();
};

void Display::EraseBar() {
  if (std::exchange(bar_drawn_, false)) std::cout << kEraseLine << std::flush;
}

void Display::Say(const std::string& line) {
  EraseBar();
  std::cout << line << '\n' << std::flush;
}

void Display::Show(const v1::Job& job) {
  for (const v1::Event& event : job.events()) {
    // The caller says how the job ended.
    if (event.number() > last_event_ && event.kind() != v1::Event::ENDED) Say(EventText(event));
    last_event_ = std::max(last_event_, event.number());
  }
  const std::string line =
      job.message().empty() || HasEnded(job) ? ProgressText(job) : Printable(job.message());
  const bool due = absl::Now() - last_line_time_ >= absl::Seconds(1);
  const bool waiting = job.message().starts_with("waiting for workers");
  if (line != last_line_ && (HasEnded(job) ? job.step() > 0 : !terminal_ && (due || waiting))) {
    Say(last_line_ = line);
    last_line_time_ = absl::Now();
  }
  // Short epochs would scroll the rest away.
  if (last_validation_ != job.validation().step() &&
      (HasEnded(job) || absl::Now() - last_validation_time_ >= absl::Seconds(1))) {
    last_validation_ = job.validation().step();
    last_validation_time_ = absl::Now();
    Say("validation: " + ValidationText(job.validation()));
  }
  if (terminal_ && !HasEnded(job)) DrawBar(job, line);
}

void Display::DrawBar(const v1::Job& job, const std::string& text) {
  const int width = static_cast<int>(indicators::terminal_width());
  // A line that wraps could not be erased.
  const int room = (width > 0 ? width : kUsualColumns) - 1;
  const int bar_width = std::min(kLongestBar, room - static_cast<int>(text.size()) - 4);
  std::string line = text.substr(0, room);
  if (job.progress().total_steps() > 0 && bar_width > 2) {
    std::ostringstream drawn;
    namespace option = indicators::option;
    indicators::ProgressBar bar(option::BarWidth(bar_width), option::PostfixText(text),
                                option::Stream(drawn),
                                option::MaxProgress(job.progress().total_steps() + 1));
    bar.set_progress(job.step());
    line = absl::StripAsciiWhitespace(drawn.str());
  }
  std::cout << kEraseLine << line << std::flush;
  bar_drawn_ = true;
}

// Returns the job once it has succeeded.
absl::StatusOr<v1::Job> AwaitSuccess(const Client& client, const std::string& name,
                                     const std::stop_token& stop,
                                     absl::FunctionRef<void(const v1::Job&)> show,
                                     absl::FunctionRef<void(const std::string&)> say) {
  v1::WatchJobRequest request;
  request.set_name(name);
  absl::Time last_contact = absl::Now();
  while (true) {
    grpc::ClientContext context;
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    const auto stream = client.jobs().WatchJob(&context, request);
    v1::Job job;
    for (v1::Job next; stream->Read(&next); job = next) show(next);
    const absl::Status status = client.Explain(stream->Finish());
    if (job.state() == v1::Job::CANCELLED) return Refused("job ", name, " was cancelled");
    if (job.state() == v1::Job::FAILED) return Refused("job ", name, " failed: ", job.message());
    if (HasEnded(job)) return job;
    if (stop.stop_requested()) return absl::CancelledError("interrupted");
    if (!job.name().empty()) {
      last_contact = absl::Now();
      if (absl::IsUnavailable(status)) say("lost the coordinator; waiting for it");
    }
    if (!absl::IsUnavailable(status) || absl::Now() - last_contact > kLongestOutage) {
      return status.ok() ? absl::InternalError("the watch ended before the job") : status;
    }
    absl::SleepFor(kRetryPause);
  }
}

// JSON has line breaks only between its tokens.
void PrintUnderKey(std::string_view key, std::string json) {
  std::erase(json, '\n');
  std::cout << "{\"" << key << "\": " << json << "}\n" << std::flush;
}

}  // namespace

void PrintJsonLine(const v1::Job& job) { PrintUnderKey("job", ToJson(job)); }

absl::Status FollowAsJson(const Client& client, const std::string& name,
                          const std::stop_token& stop) {
  std::stop_source leave;
  const std::stop_callback forward(stop, [&] { leave.request_stop(); });
  const auto show = [&](const v1::Job& job) {
    PrintJsonLine(job);
    if (!std::cout) leave.request_stop();
  };
  const auto say = [](const std::string& line) { std::cerr << line << '\n'; };
  MUSTER_ASSIGN_OR_RETURN(const v1::Job job,
                          AwaitSuccess(client, name, leave.get_token(), show, say));
  MUSTER_ASSIGN_OR_RETURN(
      std::string summary,
      ReadFile(JoinPath(job.spec().output(), layout::kSummary), kMaxSummaryBytes));
  PrintUnderKey("summary", std::move(summary));
  return absl::OkStatus();
}

absl::Status Follow(const Client& client, const std::string& name, const std::stop_token& stop) {
  Display display;
  MUSTER_ASSIGN_OR_RETURN(
      const v1::Job job, AwaitSuccess(client, name, stop, std::bind_front(&Display::Show, &display),
                                      std::bind_front(&Display::Say, &display)));
  std::cout << absl::StrFormat("job %s succeeded: %d steps in %.2f s; results in %s\n", job.name(),
                               job.step(), job.progress().train_seconds(),
                               Printable(job.spec().output()));
  if (job.spec().model().exported().has_prepared_from()) {
    std::cout << "for a folder that from_pretrained loads, run:\n  muster save "
              << ShellWord(job.spec().output()) << " FOLDER\n";
  }
  return absl::OkStatus();
}

}  // namespace muster
