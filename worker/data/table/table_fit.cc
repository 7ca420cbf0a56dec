#include "worker/data/table/table_fit.h"

#include <algorithm>
#include <cmath>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_join.h>

#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "worker/data/data_limits.h"
#include "worker/data/labels.h"
#include "worker/data/table/cell.h"
#include "worker/data/table/declared_categories.h"

namespace muster {
namespace {

using stored::v1::Preprocessing;

constexpr size_t kMaxNamesShown = 4;
constexpr int64_t kMinRowsPerClass = 5;

std::string SampleNames(std::span<const std::string> names) {
  const auto quote = [](std::string* out, const std::string& name) { *out += Quoted(name); };
  return absl::StrCat(
      absl::StrJoin(names.first(std::min(names.size(), kMaxNamesShown)), ", ", quote),
      names.size() > kMaxNamesShown ? ", ..." : "");
}

std::span<const Column> FeaturesOf(const Table& table, const v1::JobSpec& spec) {
  return std::span(table.columns)
      .first(table.columns.size() - (spec.data().label().empty() ? 0 : 1));
}

bool ScalesLabel(const v1::JobSpec& spec) {
  return spec.loss() == v1::MSE && spec.data().standardize();
}

Moments MomentsOf(const Column& column, const RowList& rows) {
  Moments moments;
  for (const int64_t row : rows) {
    if (const double number = column.numbers[row]; std::isnan(number)) {
      moments.AddBlank();
    } else {
      moments.Add(number);
    }
  }
  return moments;
}

// Unless they are declared, sorted by value if all are numbers, and otherwise by their bytes.
std::vector<std::string> CategoriesOf(const Column& column, const RowList& rows) {
  if (!column.declared.empty()) return column.declared;
  std::vector<bool> used(column.words.size());
  for (const int64_t row : rows) {
    if (const int32_t code = column.codes[row]; code != Column::kBlank) used[code] = true;
  }
  std::vector<std::string> names;
  for (size_t i = 0; i < used.size(); ++i) {
    if (used[i]) names.push_back(column.words[i]);
  }
  const bool all_numbers = std::ranges::all_of(names, [](const std::string& name) {
    return IsMissingMarker(name) || ParseNumber(name, '.');
  });
  // data.categorical is the way to keep "NA" as the name of a country.
  if (all_numbers || column.type != CellType::kText) std::erase_if(names, IsMissingMarker);
  std::ranges::sort(names);
  if (all_numbers) {
    std::ranges::stable_sort(names, {}, [](const auto& name) { return ParseNumber(name, '.'); });
  }
  return names;
}

// Refuses "gold" beside "Gold" or "gold.", unless the column is declared to be categorical, and
// in any column two texts that cannot be told apart by eye.
absl::Status CheckSpellings(const Column& column, const RowPlaces& places) {
  const bool is_exact = column.type == CellType::kText;
  const auto place_of = [&](size_t code) {
    return places.Of(column.codes.Find(static_cast<int32_t>(code)), column.name);
  };
  absl::flat_hash_map<std::string, size_t> first_spelling;
  for (size_t code = 0; code < column.words.size(); ++code) {
    const std::string& word = column.words[code];
    if (IsMissingMarker(word)) continue;
    const auto [entry, is_new] =
        first_spelling.try_emplace(is_exact ? ComposedForm(word) : LooseForm(word), code);
    if (is_new) continue;
    if (ComposedForm(word) == ComposedForm(column.words[entry->second])) {
      return Invalid(place_of(code), ": ", Quoted(word), " is in another Unicode form than at ",
                     place_of(entry->second), "; normalize the column to NFC");
    }
    return Invalid(
        place_of(code), ": ", Quoted(word), " is nearly ", Quoted(column.words[entry->second]),
        " (", place_of(entry->second),
        "); spell them alike, or list the column in data.categorical to keep them apart");
  }
  return absl::OkStatus();
}

// A class that has one row while the others have many is likely to be a misspelling.
void NoteLoneClass(const Column& column, const RowPlaces& places,
                   std::vector<std::string>& notices) {
  if (column.codes.size() < kMinRowsPerClass * std::ssize(column.words)) return;
  std::vector<int64_t> counts(column.words.size());
  for (int64_t row = 0; row < column.codes.size(); ++row) {
    if (const int32_t code = column.codes[row]; code != Column::kBlank) ++counts[code];
  }
  const auto is_lone = [&](int32_t code) { return code != Column::kBlank && counts[code] == 1; };
  const int64_t lone = column.codes.FindIf(is_lone);
  if (lone == column.codes.size()) return;
  notices.push_back(absl::StrCat(places.Of(lone, column.name), ": is the only row of the class ",
                                 Quoted(column.words[column.codes[lone]]), "; check its spelling"));
}

absl::Status NoValues() {
  return Invalid("is blank in every training row; fill it in, or list it in data.exclude");
}

absl::Status FitNumbers(const Moments& moments, const v1::Data& data,
                        stored::v1::Numeric& numeric) {
  // Sites pool only the means that they need.
  if (moments.count() == 0 && data.has_private_() && !data.standardize()) return absl::OkStatus();
  if (moments.count() == 0) return NoValues();
  numeric.set_fill(moments.mean());
  if (data.standardize()) {
    numeric.set_mean(moments.mean());
    numeric.set_scale(moments.Scale());
  }
  return absl::OkStatus();
}

// Most rows have a text of their own, and there are many of them, or they are sentences.
bool IsFreeText(std::span<const std::string> names, size_t rows) {
  constexpr size_t kManyTexts = 20;
  const auto is_sentence = [](const std::string& name) {
    return std::ranges::count(name, ' ') > 2;
  };
  if (names.size() <= kMaxNamesShown || 2 * names.size() <= rows) return false;
  return names.size() >= kManyTexts ||
         2 * std::ranges::count_if(names, is_sentence) > std::ssize(names);
}

absl::Status FitCategories(const Column& column, const RowList& rows,
                           stored::v1::Categorical& categorical,
                           std::vector<std::string>& notices) {
  const std::vector<std::string> names = CategoriesOf(column, rows);
  if (names.empty()) return NoValues();
  if (std::ssize(names) > kMaxCategories) {
    return Invalid("has ", names.size(), " categories (", SampleNames(names),
                   "), and the limit is ", kMaxCategories,
                   "; list a column of ids or free text in data.exclude");
  }
  if (column.type != CellType::kText) {
    const auto is_filled = [&](int64_t row) { return column.codes[row] != Column::kBlank; };
    if (IsFreeText(names, std::ranges::count_if(rows, is_filled))) {
      return Invalid(
          "holds free text or ids (", SampleNames(names), "), from which the model cannot ",
          "learn; list it in data.exclude, or in data.categorical if these are categories");
    }
    notices.push_back(absl::StrCat("column ", Quoted(column.name),
                                   " is text, and becomes one input for each of its ", names.size(),
                                   " categories (", SampleNames(names), ")"));
  }
  categorical.mutable_categories()->Assign(names.begin(), names.end());
  return absl::OkStatus();
}

absl::Status FitTextLabel(const Column& column, const RowList& rows, const v1::JobSpec& spec,
                          Preprocessing& result) {
  const std::vector<std::string> names = CategoriesOf(column, rows);
  const std::string found = absl::StrCat(
      column.declared.empty() ? "the training rows have " : "data.categories lists ", names.size(),
      names.size() == 1 ? " class (" : " classes (", SampleNames(names), ")");
  if (names.size() < 2) return Invalid(found, "; a classifier needs at least two");
  if (spec.loss() == v1::BINARY_CROSS_ENTROPY) {
    if (names.size() != 2) {
      return Invalid(found, ", but binary_cross_entropy needs exactly two; use cross_entropy");
    }
  } else if (spec.data().has_classes() && spec.data().classes() != std::ssize(names)) {
    return Invalid(found, ", but data.classes is ", spec.data().classes(),
                   "; remove it, as it is for numeric labels");
  } else {
    result.set_outputs(static_cast<int32_t>(names.size()));
  }
  result.mutable_label()->mutable_classes()->Assign(names.begin(), names.end());
  return absl::OkStatus();
}

std::string ColumnPlace(const Table& table, const Column& column) {
  return absl::StrCat(table.places.first_path(), ": column ", Quoted(column.name));
}

// Blank and undeclared labels are left for the encoder to refuse.
absl::Status FitLabel(const Table& table, const RowList& rows, std::span<const Moments> moments,
                      const v1::JobSpec& spec, Preprocessing& result,
                      std::vector<std::string>& notices) {
  const Column& column = table.columns.back();
  result.mutable_label()->set_column(column.name);
  result.set_outputs(1);
  if (column.is_text()) {
    if (column.declared.empty()) NoteLoneClass(column, table.places, notices);
    return At(ColumnPlace(table, column), FitTextLabel(column, rows, spec, result));
  }
  if (spec.loss() == v1::CROSS_ENTROPY) {
    ClassCounter counter(spec.data(), /*is_table=*/true);
    for (int64_t row = 0; row < table.places.rows(); ++row) {
      if (std::isnan(column.numbers[row])) continue;
      if (const absl::Status status = counter.Add(column.numbers[row]); !status.ok()) {
        return At(table.places.Of(row, column.name), status);
      }
    }
    result.set_outputs(counter.Count(notices));
  } else if (ScalesLabel(spec)) {
    result.mutable_label()->add_mean(moments.back().mean());
    result.mutable_label()->add_scale(moments.back().Scale());
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Moments> MeasureTable(const Table& table, const RowList& rows,
                                  const v1::JobSpec& spec) {
  std::vector<Moments> moments;
  for (const Column& column : FeaturesOf(table, spec)) {
    if (!column.is_text()) moments.push_back(MomentsOf(column, rows));
  }
  if (ScalesLabel(spec)) moments.push_back(MomentsOf(table.columns.back(), rows));
  return moments;
}

absl::StatusOr<Preprocessing> FitTable(const Table& table, const RowList& rows,
                                       std::span<const Moments> moments, const v1::JobSpec& spec,
                                       std::vector<std::string>& notices) {
  for (const Column& column : table.columns)
    MUSTER_RETURN_IF_ERROR(CheckSpellings(column, table.places));
  Preprocessing result;
  int64_t inputs = 0;
  auto next = moments.begin();
  for (const Column& column : FeaturesOf(table, spec)) {
    if (!column.declared.empty())
      MUSTER_RETURN_IF_ERROR(CheckDeclaredCells(column, rows, table.places));
    stored::v1::Feature& feature = *result.add_features();
    feature.set_column(column.name);
    MUSTER_RETURN_IF_ERROR(
        At(ColumnPlace(table, column),
           column.is_text() ? FitCategories(column, rows, *feature.mutable_categorical(), notices)
                            : FitNumbers(*next++, spec.data(), *feature.mutable_numeric())));
    inputs += column.is_text() ? feature.categorical().categories_size() : 1;
  }
  if (inputs > kMaxWidth) {
    return Invalid(table.places.first_path(), ": its columns make ", inputs,
                   " inputs, and the limit is ", kMaxWidth, "; list text columns in data.exclude");
  }
  result.set_inputs(static_cast<int32_t>(inputs));
  if (!spec.data().label().empty()) {
    MUSTER_RETURN_IF_ERROR(FitLabel(table, rows, moments, spec, result, notices));
  }
  return result;
}

}  // namespace muster
