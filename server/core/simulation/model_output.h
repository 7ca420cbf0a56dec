#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/core/context.h"
#include "server/core/simulation/model_worker.h"

namespace muster::simulation {

// A job's output folder.
struct ModelOutput {
  // What workers have written, by folder, whether or not it counts.
  std::map<std::string, State> files;
  std::map<int64_t, State> committed;
  std::vector<int64_t> logged_steps;
  std::optional<State> published;

  State Newest() const { return committed.empty() ? State() : committed.rbegin()->second; }

  void Run(const OutputTask& task) {
    if (const auto* rewind = std::get_if<OutputTask::Rewind>(&task.work)) {
      std::erase_if(logged_steps, [&](int64_t step) { return step > rewind->step; });
      committed.erase(committed.upper_bound(rewind->step), committed.end());
    } else if (const auto* log = std::get_if<OutputTask::Log>(&task.work)) {
      for (const auto& line : log->metrics) {
        if (logged_steps.empty() || line.step() > logged_steps.back())
          logged_steps.push_back(line.step());
      }
    } else if (const auto* handle = std::get_if<OutputTask::Handle>(&task.work)) {
      const State& state = files.at(handle->note.checkpoint().folder());
      committed[state.step] = state;
    } else if (const auto* publish = std::get_if<OutputTask::Publish>(&task.work)) {
      published = files.at(publish->folder);
    }
  }
};

}  // namespace muster::simulation
