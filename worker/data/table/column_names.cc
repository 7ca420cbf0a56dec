#include "worker/data/table/column_names.h"

#include <utility>

#include <absl/strings/ascii.h>

#include "common/base/nearest.h"
#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "worker/data/data_limits.h"
#include "worker/data/table/cell.h"

namespace muster {

absl::StatusOr<ColumnNames> ColumnNames::Make(std::string place, std::vector<std::string> names) {
  if (std::ssize(names) > kMaxColumns) {
    return Invalid(place, ": has ", names.size(), " columns, and the limit is ", kMaxColumns,
                   "; save wider data as safetensors");
  }
  ColumnNames result;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) continue;
    const auto [entry, is_new] = result.exact_.try_emplace(names[i], i);
    if (!is_new) {
      return Invalid(place, ": columns ", entry->second + 1, " and ", i + 1, " are both named ",
                     Quoted(names[i]), "; rename one");
    }
    result.by_lower_case_[absl::AsciiStrToLower(names[i])].push_back(i);
  }
  result.place_ = std::move(place);
  result.names_ = std::move(names);
  return result;
}

absl::StatusOr<size_t> ColumnNames::Find(std::string_view name, std::string_view wanted_by) const {
  name = TrimCell(name);
  if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
  const std::string start =
      absl::StrCat(place_, ": has no column ", Quoted(name), " (", wanted_by, "); ");
  if (const auto found = by_lower_case_.find(absl::AsciiStrToLower(name));
      found != by_lower_case_.end()) {
    const std::vector<size_t>& fits = found->second;
    if (fits.size() == 1) return fits.front();
    return Invalid(start, "write ", Quoted(names_[fits[0]]), " or ", Quoted(names_[fits[1]]));
  }
  if (names_.size() == 1) {
    return Invalid(start, "its only column is ", Quoted(names_.front()),
                   "; if that should be several, set data.csv.delimiter");
  }
  std::vector<std::string> candidates = names_;
  std::erase(candidates, "");
  return Invalid(start, "the nearest is ", Quoted(Nearest(name, candidates)));
}

}  // namespace muster
