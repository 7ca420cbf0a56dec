#include "worker/data/table/column_builder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "worker/data/data_limits.h"
#include "worker/data/scaling.h"
#include "worker/data/table/cell.h"

namespace muster {

bool ColumnBuilder::Knows(std::string_view word) const {
  const auto& known = column_.declared.empty() ? column_.trained : column_.declared;
  return codes_.contains(word) || std::ranges::count(known, LooseForm(word), LooseForm) > 0;
}

// The calls on the way to a number cost as much as reading it, so they are all inlined.
[[gnu::flatten]] absl::Status ColumnBuilder::AddCell(std::string_view cell, NumberReader& numbers) {
  if (cell.empty()) {
    AddBlank();
    return absl::OkStatus();
  }
  if (type() == CellType::kText) return AddWord(CategoryName(cell));
  if (const auto value = numbers.Read(cell, rows_, column_)) return AddNumber(*value);
  if (const auto truth = ParseBoolean(cell)) return AddNumber(*truth ? 1 : 0);
  if (type() != CellType::kInferred || first_number_row_ != kNone) {
    if (!IsMissingNumber(cell)) return NotNumber(cell, rows_);
    AddBlank();
    return absl::OkStatus();
  }
  if (first_word_row_ == kNone && !IsMissingNumber(cell)) {
    first_word_row_ = rows_;
    first_word_ = cell;
  }
  return AddWord(cell);
}

absl::Status ColumnBuilder::AddNumber(double value) {
  if (std::isnan(value)) {
    AddBlank();
    return absl::OkStatus();
  }
  if (!FitsFloat(value)) {
    return Invalid(places_->Of(rows_, column_.name), ": ", value,
                   " is beyond the range of float32; correct the cell, or leave it blank");
  }
  if (first_number_row_ == kNone) {
    first_number_row_ = rows_;
    if (first_word_row_ != kNone) return NotNumber(first_word_, first_word_row_);
  }
  column_.numbers.PadTo(rows_++);
  column_.numbers.Append(value);
  return column_.numbers.store()->status();
}

absl::Status ColumnBuilder::AddWord(std::string_view word) {
  const auto [entry, is_new] = codes_.try_emplace(word, static_cast<int32_t>(codes_.size()));
  if (is_new) {
    if (std::ssize(word) > kMaxCategoryBytes) {
      return Invalid(places_->Of(rows_, column_.name), ": has a text of ", word.size(),
                     " bytes, and the limit is ", kMaxCategoryBytes,
                     "; list a column of free text in data.exclude");
    }
    if (std::ssize(codes_) > kMaxClasses) {
      MUSTER_RETURN_IF_ERROR(CheckWordsAreNames());
      return Invalid(places_->Of(rows_, column_.name), ": has more than ", kMaxClasses,
                     " different texts; list a column of ids or free text in data.exclude");
    }
    column_.words.emplace_back(word);
  }
  column_.codes.PadTo(rows_++);
  column_.codes.Append(entry->second);
  return column_.codes.store()->status();
}

absl::Status ColumnBuilder::NotNumber(std::string_view word, int64_t row) const {
  const std::string start = absl::StrCat(places_->Of(row, column_.name), ": ", Quoted(word));
  if (IsNumber(word)) {
    return Invalid(start,
                   " has thousands separators or another decimal mark than expected; set "
                   "data.csv.decimal to \"",
                   ParseGroupedNumber(word, '.') ? "." : ",", "\", or save plain numbers");
  }
  if (type() == CellType::kNumber) {
    return Invalid(start, " is not a number, and this column must hold numbers; correct the cell");
  }
  if (type() == CellType::kUndeclared) {
    return Invalid(start,
                   " is not a number, and private data must declare its text columns; list the "
                   "column and all its values in data.categories, or the column in data.exclude, "
                   "or correct the cell");
  }
  if (first_number_row_ == kNone) {
    return Invalid(start,
                   " looks like a quantity or a date, but is not a plain number; save the column "
                   "without units, or list it in data.categorical or data.exclude");
  }
  return Invalid(start, " is not a number, but the column also holds numbers (",
                 places_->Of(first_number_row_),
                 "); correct the cell, or list the column in data.categorical or data.exclude");
}

absl::Status ColumnBuilder::CheckWordsAreNames() const {
  if (type() == CellType::kText) return absl::OkStatus();
  const auto& words = column_.words;
  const int64_t present = std::ssize(words) - std::ranges::count_if(words, IsMissingNumber);
  if (2 * std::ranges::count_if(words, ResemblesNumber) <= present) return absl::OkStatus();
  const auto word = std::ranges::find_if(words, ResemblesNumber);
  return NotNumber(*word, column_.codes.Find(static_cast<int32_t>(word - words.begin())));
}

absl::StatusOr<Column> ColumnBuilder::Finish() && {
  if (type() == CellType::kText || first_word_row_ != kNone) {
    MUSTER_RETURN_IF_ERROR(CheckWordsAreNames());
    column_.codes.PadTo(rows_);
  } else {
    column_.codes.Clear();
    column_.words.clear();
    column_.numbers.PadTo(rows_);
  }
  return std::move(column_);
}

}  // namespace muster
