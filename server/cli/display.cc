#include "server/cli/display.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <sstream>

#include <absl/strings/ascii.h>
#include <indicators/progress_bar.hpp>
#include <indicators/terminal_size.hpp>

#include "common/base/text.h"
#include "common/protocol/job_state.h"
#include "server/cli/format.h"

namespace muster {
namespace {

constexpr int kLongestBar = 30;
constexpr int kUsualColumns = 80;
constexpr const char* kEraseLine = "\r\033[K";

}  // namespace

Display::Display() : terminal_(isatty(STDOUT_FILENO) == 1) {}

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

}  // namespace muster
