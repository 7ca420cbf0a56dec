#pragma once

#include <cstdint>
#include <string>

#include <absl/time/clock.h>

#include "muster/v1/job.pb.h"

namespace muster {

// Shows a job on standard output as it changes: with a progress bar on a terminal, and otherwise
// as plain lines, at most one of progress each second.
class Display {
 public:
  Display();
  Display(const Display&) = delete;
  Display& operator=(const Display&) = delete;
  ~Display() { EraseBar(); }

  void Show(const v1::Job& job);
  void Say(const std::string& line);

 private:
  void DrawBar(const v1::Job& job, const std::string& text);
  void EraseBar();

  bool terminal_;
  bool bar_drawn_ = false;
  int64_t last_event_ = 0;
  int64_t last_validation_ = 0;
  absl::Time last_validation_time_ = absl::InfinitePast();
  std::string last_line_;
  absl::Time last_line_time_ = absl::Now();
};

}  // namespace muster
