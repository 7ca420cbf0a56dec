#include "server/core/preemption.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <vector>

namespace muster {
namespace {

// The workers of one kind of device that the needy job accepts.
struct Candidates {
  // They are idle, or soon will be.
  int64_t coming = 0;
  std::map<const JobRun*, std::vector<std::string>> held;
};

// What one job must give up. If it is to keep no worker, none is named.
struct Demand {
  JobRun* donor;
  std::vector<std::string> workers;
};

// `donors` has the first to give way first. Returns nothing if they have too few.
std::vector<Demand> PlanDemands(std::span<JobRun* const> donors, Candidates& candidates,
                                int64_t missing) {
  // A job stops only if the spare workers of all are too few.
  const auto spare_of = [&](const JobRun* donor) {
    return std::min<int64_t>(donor->WorkersToSpare(), std::ssize(candidates.held[donor]));
  };
  int64_t spare = 0;
  for (const JobRun* donor : donors) spare += spare_of(donor);
  std::vector<Demand> demands;
  auto next = donors.begin();
  for (; next != donors.end() && missing > spare; ++next) {
    if (candidates.held[*next].empty()) continue;
    demands.push_back({*next});
    spare -= spare_of(*next);
    missing -= std::ssize(candidates.held[*next]);
  }
  if (missing > spare) return {};
  for (; next != donors.end() && missing > 0; ++next) {
    std::vector<std::string>& workers = candidates.held[*next];
    const Roster& roster = (*next)->roster();
    // Newcomers cost the least to lose, and then the last ranks.
    std::ranges::reverse(workers);
    std::ranges::stable_partition(
        workers, [&](const std::string& name) { return !roster.at(name).stored.member(); });
    const int64_t count = std::min(missing, spare_of(*next));
    if (count > 0) demands.push_back({*next, {workers.begin(), workers.begin() + count}});
    missing -= count;
  }
  return demands;
}

}  // namespace

bool PreemptFor(const JobRun& needy, std::span<JobRun* const> ranked,
                std::span<PoolWorker* const> idle, std::span<PoolWorker* const> busy) {
  const int priority = needy.job().spec().priority();
  if (ranked.back()->job().spec().priority() >= priority) return false;
  std::map<std::string_view, const JobRun*> jobs_by_name;
  std::vector<JobRun*> donors;
  for (JobRun* run : ranked | std::views::reverse) {
    jobs_by_name[run->job().name()] = run;
    if (run->job().spec().priority() < priority && run->CanBePreempted()) donors.push_back(run);
  }

  // "cuda" comes before "cpu".
  std::map<std::string_view, Candidates, std::greater<>> by_kind;
  const auto accepted = [&](const PoolWorker* worker) { return needy.Accepts(worker->hello); };
  for (const PoolWorker* worker : idle | std::views::filter(accepted)) {
    ++by_kind[DeviceKind(worker->hello.devices(0))].coming;
  }
  for (const PoolWorker* worker : busy | std::views::filter(accepted)) {
    Candidates& candidates = by_kind[DeviceKind(worker->hello.devices(0))];
    const auto job = jobs_by_name.find(worker->job);
    if (job == jobs_by_name.end() || !job->second->Keeps(worker->hello.name())) {
      ++candidates.coming;
    } else {
      candidates.held[job->second].push_back(worker->hello.name());
    }
  }

  const int needed = needy.WorkersNeeded();
  const auto is_enough = [&](const Candidates& candidates) { return candidates.coming >= needed; };
  if (std::ranges::any_of(by_kind | std::views::values, is_enough)) return true;
  for (Candidates& candidates : by_kind | std::views::values) {
    const std::vector<Demand> demands = PlanDemands(donors, candidates, needed - candidates.coming);
    for (const Demand& demand : demands) demand.donor->Preempt(needy.job(), demand.workers);
    if (!demands.empty()) return true;
  }
  return false;
}

}  // namespace muster
