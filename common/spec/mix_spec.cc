#include "common/spec/mix_spec.h"

#include <algorithm>
#include <string>

#include "common/spec/strategy_kind.h"

namespace muster {
namespace {

// Every report and every change of the weights has a number for each source.
constexpr int kMaxSources = 1000;

void CheckSources(const v1::Data& data, FieldChecks& checks) {
  checks.Require(data.mix_size() <= kMaxSources, "data.mix", "has ", data.mix_size(),
                 " sources; the limit is ", kMaxSources);
  for (int index = 0; index < data.mix_size(); ++index) {
    const v1::Data::Source& source = data.mix(index);
    const std::string field = absl::StrCat("data.mix.", index);
    checks.Require(!source.train().empty(), field + ".train",
                   "is required; name at least one file");
    checks.Require(source.has_weight(), field + ".weight", "is required, as in `weight: 0.5`");
    checks.Coefficient(field + ".weight", source.weight());
  }
  checks.Require(
      std::ranges::any_of(data.mix(), [](const auto& source) { return source.weight() > 0; }),
      "data.mix", "every weight is 0, so no row could be drawn; raise at least one");
}

}  // namespace

void CheckMix(const v1::JobSpec& spec, FieldChecks& checks) {
  const v1::Data& data = spec.data();
  checks.Require(data.train().empty(), "data.mix",
                 "takes the place of data.train; make those files one of its sources");
  checks.Require(!data.has_private_(), "data.mix",
                 "cannot be used with data.private, whose sites each train on their own rows; "
                 "remove one of them");
  checks.Require(!data.partition_by_file(), "data.partition_by_file",
                 "cannot be used with data.mix, where each partition draws from all sources; "
                 "use data.partitions");
  checks.Require(BalancingOf(spec) == nullptr, "ordering",
                 "a balancing ordering needs every row once in each epoch, which data.mix does "
                 "not give; use reshuffle or sequential");
  checks.Require(!spec.record_order(), "record_order",
                 "writes the order of whole epochs, which the rows of data.mix do not form; "
                 "remove it");
  CheckSources(data, checks);
}

}  // namespace muster
