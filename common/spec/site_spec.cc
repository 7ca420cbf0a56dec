#include "common/spec/site_spec.h"

#include <algorithm>
#include <set>
#include <string_view>

#include <absl/strings/match.h>

#include "common/names.h"

namespace muster {
namespace {

void CheckDeclaredClasses(const v1::JobSpec& spec, FieldChecks& checks) {
  const v1::Data& data = spec.data();
  const bool named =
      std::ranges::any_of(data.categories(), [&](const v1::Data::Categories& declared) {
        return absl::EqualsIgnoreCase(declared.column(), data.label());
      });
  checks.Require(
      spec.loss() != v1::CROSS_ENTROPY || spec.model().has_exported() || data.has_classes() ||
          named,
      "data.classes",
      "is required with private data, since a site may lack some of them; for a text label, list "
      "the classes in data.categories");
}

}  // namespace

void ResolveSites(v1::JobSpec& spec, FieldChecks& checks) {
  v1::Data& data = *spec.mutable_data();
  v1::Data::Private& held = *data.mutable_private_();
  checks.Require(data.train().empty() && !data.partition_by_file(), "data.private",
                 "takes the place of data.train and data.partition_by_file; remove them");
  checks.Require(!held.name().empty(), "data.private.name",
                 "is required; it is the NAME in each site's --private-data NAME=PATH");
  checks.Require(held.validation() != held.name(), "data.private.validation",
                 "names the training rows; name another file, or use data.validation_fraction");
  checks.Require(
      held.validation().empty() || (data.validation().empty() && !data.has_validation_fraction()),
      "data.private.validation", "cannot be used with data.validation or data.validation_fraction");
  checks.Require(!held.sites().empty(), "data.private.sites",
                 "is required; list the names of the workers that hold the data");
  std::set<std::string_view> seen;
  for (const std::string& site : held.sites()) {
    const absl::Status named = CheckWorkerName(site);
    checks.Require(named.ok(), "data.private.sites", named.message());
    checks.Require(seen.insert(site).second, "data.private.sites", Quoted(site),
                   " is listed twice");
  }
  checks.Require(!spec.record_order(), "record_order",
                 "cannot be used with private data, whose rows only their sites know");
  CheckDeclaredClasses(spec, checks);

  const int sites = held.sites_size();
  if (!data.has_partitions()) data.set_partitions(sites);
  checks.Require(data.partitions() == sites, "data.partitions", data.partitions(),
                 " is not the number of sites, ", sites, "; remove it");
  v1::WorkerRange& workers = *spec.mutable_workers();
  if (!held.has_await_sites()) held.set_await_sites(!workers.has_min());
  if (!workers.has_max()) workers.set_max(sites);
  checks.Require(workers.min() <= sites, "workers.min", workers.min(), " is more than the ", sites,
                 " sites, which are the only workers that can serve this job");
  checks.Require(workers.max() >= sites, "workers.max", workers.max(), " leaves out some of the ",
                 sites, " sites; remove it, or use participation");
}

}  // namespace muster
