// What an averaging job needs beyond the one recovery path: its partitions, and its sites.
#include <algorithm>
#include <ranges>

#include <absl/strings/str_join.h>

#include "common/spec/job_spec.h"
#include "server/core/job_run.h"

namespace muster {

void JobRun::FixPartitions() {
  if (job().spec().data().has_partitions() || roster_.empty()) return;
  int devices = 0;
  for (const Seat& seat : roster_ | std::views::values) devices += seat.stored.devices_size();
  v1::JobSpec spec = job().spec();
  const int trainers = spec.has_group()
                           ? std::max(static_cast<int>(roster_.size()) / spec.group().workers(), 1)
                           : devices;
  spec.mutable_data()->set_partitions(std::min({trainers, spec.batch_size(), kMaxPartitions}));
  if (auto resolved = ResolveSpec(std::move(spec)); resolved.ok()) {
    *journal_.Change().mutable_job()->mutable_spec() = *std::move(resolved);
  } else {
    End(v1::Job::FAILED, std::string(resolved.status().message()));
  }
}

int JobRun::LeastWorkers() const {
  const v1::Data::Private& held = job().spec().data().private_();
  const int min = job().spec().workers().min();
  if (job().generation() > 0) return min;
  return held.await_sites() ? held.sites_size() : std::max(min, job().spec().group().workers());
}

bool JobRun::HasItsData(const protocol::v1::Hello& worker) const {
  // An ordinary job could name a site's file, and would not find its own there.
  if (!has_sites()) return worker.private_data().empty();
  const v1::Data::Private& held = job().spec().data().private_();
  const auto holds = [&](const std::string& name) {
    return name.empty() || std::ranges::count(worker.private_data(), name) > 0;
  };
  return std::ranges::count(held.sites(), worker.name()) > 0 && holds(held.name()) &&
         holds(held.validation());
}

std::string JobRun::SitesWanted() const {
  if (!has_sites()) return "";
  constexpr int kMaxNamed = 8;
  const v1::Data::Private& held = job().spec().data().private_();
  std::vector<std::string> away;
  for (const std::string& site : held.sites()) {
    const bool there =
        roster_.empty() ? place_.offered_sites.contains(site) : roster_.contains(site);
    if (!there && std::ssize(away) <= kMaxNamed) away.push_back(site);
  }
  if (std::ssize(away) > kMaxNamed) away.back() = "...";
  return absl::StrCat("; an idle site needs --name with one of ", absl::StrJoin(away, ", "),
                      " and --private-data ", held.name(), "=PATH",
                      held.validation().empty() ? "" : " and " + held.validation() + "=PATH");
}

bool JobRun::AwaitsSiteWithRows() const {
  const auto has_rows = [](const Seat& seat) {
    return !seat.leaving() && seat.ready() && seat.report.steps_per_epoch() > 0;
  };
  const auto seats = roster_ | std::views::values;
  const bool all_there = std::ranges::count_if(seats, &Seat::ready) == StayingSeats() &&
                         StayingSeats() == job().spec().data().private_().sites_size();
  return has_sites() && !all_there && std::ranges::none_of(seats, has_rows);
}

}  // namespace muster
