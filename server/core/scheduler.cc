#include "server/core/scheduler.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>
#include <tuple>
#include <vector>

#include "server/core/preemption.h"

namespace muster {
namespace {

using Workers = std::vector<PoolWorker*>;

int PriorityOf(const JobRun* run) { return run->job().spec().priority(); }

bool HasBetterClaim(const JobRun* a, const JobRun* b) {
  if (PriorityOf(a) != PriorityOf(b)) return PriorityOf(a) > PriorityOf(b);
  return a->record().number() < b->record().number();
}

// The workers that a queued job accepts.
struct Supply {
  std::map<std::string_view, Workers> idle_by_kind;
  int64_t busy = 0;

  // The idle ones of one kind: "cuda" comes after "cpu", and wins if it is enough.
  std::span<PoolWorker* const> OfferFor(int needed) const {
    std::span<PoolWorker* const> offer;
    for (const Workers& workers : idle_by_kind | std::views::values) {
      if (std::ssize(workers) >= std::min<int64_t>(needed, std::ssize(offer))) offer = workers;
    }
    return offer;
  }
};

// Holds the idle and the busy workers during one call of Schedule.
class Scheduler {
 public:
  Scheduler(std::span<JobRun* const> jobs, Pool& pool,
            absl::FunctionRef<bool(const PoolWorker&)> is_idle)
      : jobs_(jobs.begin(), jobs.end()), pool_(pool) {
    if (!std::ranges::is_sorted(jobs_, HasBetterClaim)) std::ranges::sort(jobs_, HasBetterClaim);
    for (PoolWorker& worker : pool | std::views::values) {
      if (worker.connected && !worker.draining)
        (is_idle(worker) ? idle_ : busy_).push_back(&worker);
    }
    std::ranges::copy_if(jobs_ | std::views::reverse, std::back_inserter(waiting_),
                         &JobRun::CanYield);
  }

  void Run() {
    for (auto first = jobs_.begin(); first != jobs_.end();) {
      const auto end = std::find_if(
          first, jobs_.end(), [&](JobRun* run) { return PriorityOf(run) < PriorityOf(*first); });
      ServeOnePriority({first, end});
      first = end;
    }
    if (!first_in_line_.empty()) return;
    for (JobRun* run : jobs_) {
      if (!run->roster().empty()) Give(*run, run->WorkersWanted(), idle_);
    }
  }

 private:
  void ServeOnePriority(std::span<JobRun* const> jobs) {
    for (JobRun* run : jobs) {
      if (run->roster().empty()) continue;
      // No other worker can stand in for a site that has come back.
      Give(*run, run->has_sites() ? run->WorkersWanted() : run->WorkersNeeded(), idle_);
      if (run->WorkersNeeded() == 0) continue;
      ReclaimFor(*run, run->WorkersNeeded());
      if (PreemptFor(*run, jobs_, idle_, busy_)) expecting_.insert(run);
    }
    for (JobRun* run : jobs) {
      if (run->roster().empty() && run->WorkersNeeded() > 0) ServeQueued(*run);
    }
  }

  void ServeQueued(JobRun& run) {
    if (!first_in_line_.empty()) return run.SetPlaceInQueue({.behind = first_in_line_});
    // Most jobs accept the same workers, so a long queue costs one pass over the pool.
    std::optional<Supply> own;
    std::optional<Supply>& supply = run.IsChoosy() ? own : common_supply_;
    if (!supply) supply = SupplyFor(run);
    const int needed = run.WorkersNeeded();
    const auto offer = supply->OfferFor(needed);
    PlaceInQueue place{.offered = std::ssize(offer)};
    if (run.has_sites()) {
      for (const PoolWorker* worker : offer) place.offered_sites.insert(worker->hello.name());
    }
    run.SetPlaceInQueue(std::move(place));
    if (std::ssize(offer) >= needed) {
      Give(run, needed, offer);
    } else if (std::ssize(offer) + supply->busy >= needed) {
      // Its turn will come, and smaller jobs must not starve it. One that the pool could never
      // hold blocks nobody.
      first_in_line_ = run.job().name();
      ReclaimFor(run, needed - std::ssize(offer));
      PreemptFor(run, jobs_, idle_, busy_);
      // A job of a lower priority that is short of workers must not take them first.
      std::erase_if(idle_, [&](const PoolWorker* worker) { return run.Accepts(worker->hello); });
    }
  }

  Supply SupplyFor(const JobRun& run) const {
    const auto accepted = [&](const PoolWorker* worker) { return run.Accepts(worker->hello); };
    Supply supply{.busy = std::ranges::count_if(busy_, accepted)};
    for (PoolWorker* worker : idle_ | std::views::filter(accepted)) {
      supply.idle_by_kind[DeviceKind(worker->hello.devices(0))].push_back(worker);
    }
    return supply;
  }

  // Invalidates `offer`.
  void Give(JobRun& run, int count, std::span<PoolWorker* const> offer) {
    Workers by_machine;
    if (count > 0 && run.job().spec().group().workers() > 1) {
      by_machine.assign(offer.begin(), offer.end());
      std::ranges::stable_sort(by_machine, {}, [](const PoolWorker* worker) {
        return std::tie(worker->hello.machine(), worker->hello.host());
      });
      offer = by_machine;
    }
    Workers given;
    for (PoolWorker* worker : offer) {
      if (std::ssize(given) == count) break;
      if (!run.Accepts(worker->hello)) continue;
      worker->job = run.job().name();
      run.AddSeat(worker->hello);
      given.push_back(worker);
    }
    if (given.empty()) return;
    busy_.insert(busy_.end(), given.begin(), given.end());
    std::ranges::sort(given);
    std::erase_if(idle_,
                  [&](PoolWorker* worker) { return std::ranges::binary_search(given, worker); });
    common_supply_.reset();
  }

  // Takes workers from jobs that cannot use them, if that gives `needy` all that it is missing. Of
  // two jobs that each hold too few, the one with the worse claim gives way at once.
  void ReclaimFor(const JobRun& needy, int64_t missing) {
    std::vector<JobRun*> donors;
    for (JobRun* donor : waiting_) {
      if (missing <= 0) break;
      const bool both_short = donor->WorkersNeeded() > 0 && !needy.roster().empty();
      const bool gives_way = donor->HasIdledLong() || (both_short && HasBetterClaim(&needy, donor));
      if (donor == &needy || !gives_way || !donor->CanYield() || expecting_.contains(donor))
        continue;
      const int64_t usable =
          std::ranges::count_if(donor->roster() | std::views::values, [&](const Seat& seat) {
            return !seat.stored.draining() && needy.Accepts(pool_.at(seat.worker()).hello);
          });
      if (usable > 0) donors.push_back(donor);
      missing -= usable;
    }
    if (missing > 0) return;
    for (JobRun* donor : donors) donor->Yield();
  }

  // The job with the best claim comes first.
  std::vector<JobRun*> jobs_;
  const Pool& pool_;
  // The jobs that hold workers without training, in the opposite order.
  std::vector<JobRun*> waiting_;
  // Those of them to which workers are on their way.
  std::set<const JobRun*> expecting_;
  Workers idle_;
  Workers busy_;
  std::optional<Supply> common_supply_;
  // The job that is waiting for its turn.
  std::string first_in_line_;
};

}  // namespace

void Schedule(std::span<JobRun* const> jobs, Pool& pool,
              absl::FunctionRef<bool(const PoolWorker&)> is_idle) {
  Scheduler(jobs, pool, is_idle).Run();
}

}  // namespace muster
