#include "common/spec/site_spec.h"

#include <algorithm>
#include <set>
#include <string_view>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "common/base/names.h"

namespace muster {
namespace {

// -1 unless the column is declared.
int DeclaredValues(const v1::Data& data, std::string_view column) {
  const auto found = std::ranges::find_if(data.categories(), [&](const auto& declared) {
    return absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(declared.column()),
                                  absl::StripAsciiWhitespace(column));
  });
  return found == data.categories().end() ? -1 : found->values_size();
}

// A site would find these faults too, but could name them only in its own log.
void CheckDeclarations(const v1::JobSpec& spec, FieldChecks& checks) {
  const v1::Data& data = spec.data();
  for (const std::string& column : data.categorical()) {
    checks.Require(DeclaredValues(data, column) >= 0, "data.categorical", Quoted(column),
                   " needs its values in data.categories, since a site may lack some of them");
  }
  const int classes = DeclaredValues(data, data.label());
  const bool named = classes >= 0;
  checks.Require(!named || spec.loss() != v1::MSE, "data.categories",
                 "lists classes for the label, but mse predicts a number");
  checks.Require(!named || spec.loss() != v1::BINARY_CROSS_ENTROPY || classes == 2,
                 "data.categories", "lists ", classes,
                 " classes for the label, but binary_cross_entropy takes 2");
  checks.Require(!named || !data.has_classes() || data.classes() == classes, "data.classes",
                 data.classes(), " is not the ", classes, " of data.categories; remove it");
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
  CheckDeclarations(spec, checks);

  const int sites = held.sites_size();
  if (!data.has_partitions()) data.set_partitions(sites);
  checks.Require(data.partitions() == sites, "data.partitions", data.partitions(),
                 " is not the number of sites, ", sites, "; remove it");
  v1::WorkerRange& workers = *spec.mutable_workers();
  if (!held.has_await_sites()) held.set_await_sites(!workers.has_min());
  if (!workers.has_min() && held.await_sites()) workers.set_min(sites);
  if (!workers.has_max()) workers.set_max(sites);
  checks.Require(workers.min() <= sites, "workers.min", workers.min(), " is more than the ", sites,
                 " sites, which are the only workers that can serve this job");
  checks.Require(workers.max() >= sites, "workers.max", workers.max(), " leaves out some of the ",
                 sites, " sites; remove it, or use participation");
}

}  // namespace muster
