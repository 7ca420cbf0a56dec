#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "server/core/context.h"
#include "server/core/simulation/model_worker.h"

namespace muster::simulation {

// A job's output folder, and what the coordinator keeps in memory while that fails.
class ModelOutput {
 public:
  bool failing = false;
  // What workers have written, by folder, whether or not it counts.
  std::map<std::string, State> files;
  // By step and seat: the report that a checkpoint holds until it is committed.
  std::map<std::pair<int64_t, int64_t>, protocol::v1::Report> unconfirmed;
  std::set<int64_t> exited;
  std::vector<int64_t> logged_steps;
  std::optional<State> published;

  State Newest() const { return committed_.empty() ? State() : committed_.rbegin()->second; }

  // Returns the steps whose lines it had yet to write.
  std::vector<int64_t> OnCoordinatorRestart() {
    new_end_.reset();
    logs_failed_ = false;
    return std::exchange(new_steps_, {});
  }

  absl::Status Run(OutputTask& task) {
    if (const auto* rewind = std::get_if<OutputTask::Rewind>(&task.work)) {
      new_end_ = std::min(rewind->step, new_end_.value_or(rewind->step));
      std::erase_if(new_steps_, [&](int64_t step) { return step > rewind->step; });
      // A job that cannot open its output has nothing to lose, and fails.
      return WriteLogs(/*again=*/rewind->first, /*spared=*/rewind->first);
    }
    if (const auto* log = std::get_if<OutputTask::Log>(&task.work)) {
      for (const auto& line : log->metrics) new_steps_.push_back(line.step());
      return WriteLogs(/*again=*/false);
    }
    if (std::holds_alternative<OutputTask::Flush>(task.work)) return WriteLogs(/*again=*/true);
    if (failing) return Failure();
    CutBack();
    if (const auto* handle = std::get_if<OutputTask::Handle>(&task.work)) {
      const protocol::v1::WrittenCheckpoint& written = handle->note.checkpoint();
      if (!written.error().empty()) return Failure();
      AppendLines();
      const State& state = files.at(written.folder());
      committed_[state.step] = state;
      std::erase_if(unconfirmed, [&](const auto& entry) {
        return entry.second.notes(0).checkpoint().folder() == written.folder();
      });
    } else if (auto* collect = std::get_if<OutputTask::Collect>(&task.work)) {
      const auto is_lost = [&](int64_t seat) {
        return std::ranges::count(collect->seats, seat) > 0;
      };
      for (const int64_t seat : exited | std::views::filter(is_lost)) collect->exited.insert(seat);
      for (const auto& [key, report] : unconfirmed) {
        if (is_lost(key.second)) collect->reports.push_back(report);
      }
    } else if (const auto* publish = std::get_if<OutputTask::Publish>(&task.work)) {
      published = files.at(publish->folder);
      return WriteLogs(/*again=*/true);
    }
    return absl::OkStatus();
  }

 private:
  static absl::Status Failure() { return absl::FailedPreconditionError("the disk is full"); }

  void CutBack() {
    if (!new_end_) return;
    std::erase_if(logged_steps, [&](int64_t step) { return step > *new_end_; });
    committed_.erase(committed_.upper_bound(*new_end_), committed_.end());
    new_end_.reset();
  }

  absl::Status WriteLogs(bool again, bool spared = false) {
    logs_failed_ = (logs_failed_ && !again) || (failing && !spared);
    if (logs_failed_) return Failure();
    CutBack();
    AppendLines();
    return absl::OkStatus();
  }

  void AppendLines() {
    for (const int64_t step : std::exchange(new_steps_, {})) {
      if (logged_steps.empty() || step > logged_steps.back()) logged_steps.push_back(step);
    }
  }

  std::map<int64_t, State> committed_;
  std::optional<int64_t> new_end_;
  std::vector<int64_t> new_steps_;
  bool logs_failed_ = false;
};

}  // namespace muster::simulation
