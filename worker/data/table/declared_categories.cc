#include "worker/data/table/declared_categories.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>

#include "common/base/nearest.h"
#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "worker/data/data_limits.h"
#include "worker/data/table/cell.h"

namespace muster {

absl::StatusOr<std::vector<std::string>> DeclaredValues(const v1::Data::Categories& declared,
                                                        bool is_label) {
  const std::string start = "data.categories: column " + Quoted(declared.column());
  if (declared.values().empty()) return Invalid(start, " has no values; list them");
  if (const int64_t limit = is_label ? kMaxClasses : kMaxCategories;
      declared.values_size() > limit) {
    return Invalid(start, " has ", declared.values_size(), " values, and the limit is ", limit,
                   "; merge the rare ones");
  }
  std::vector<std::string> values;
  absl::flat_hash_map<std::string, std::string_view> spellings;
  for (const std::string& spelling : declared.values()) {
    std::string value = CategoryName(TrimCell(spelling));
    if (value.empty()) {
      return Invalid(start, " has a blank value, but a blank cell is in no category; remove it");
    }
    if (std::ssize(value) > kMaxCategoryBytes) {
      return Invalid(start, " has a value of ", value.size(), " bytes, and the limit is ",
                     kMaxCategoryBytes, "; shorten it");
    }
    if (const auto [entry, is_new] = spellings.try_emplace(value, spelling); !is_new) {
      return Invalid(start, " has ", Quoted(entry->second), " and ", Quoted(spelling),
                     ", which are read as one category; remove one");
    }
    values.push_back(std::move(value));
  }
  return values;
}

bool DeclaresLabel(const v1::Data& data) {
  return std::ranges::any_of(data.categories(), [&](const v1::Data::Categories& declared) {
    return absl::EqualsIgnoreCase(TrimCell(declared.column()), TrimCell(data.label()));
  });
}

absl::Status NotDeclared(std::string_view word, std::span<const std::string> values) {
  return Invalid(Quoted(word), " is not among the column's values in data.categories ",
                 "(the nearest is ", Quoted(Nearest(word, values)),
                 "); correct the cell, or add the value there");
}

absl::Status CheckDeclaredCells(const Column& column, const RowList& rows,
                                const RowPlaces& places) {
  const absl::flat_hash_set<std::string_view> values(column.declared.begin(),
                                                     column.declared.end());
  std::vector<bool> allowed;
  allowed.reserve(column.words.size());
  for (const std::string& word : column.words) {
    allowed.push_back(values.contains(word) || IsMissingMarker(word));
  }
  for (const int64_t row : rows) {
    const int32_t code = column.codes[row];
    if (code == Column::kBlank || allowed[code]) continue;
    return At(places.Of(row, column.name), NotDeclared(column.words[code], column.declared));
  }
  return absl::OkStatus();
}

}  // namespace muster
