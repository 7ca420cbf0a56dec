#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include "worker/data/row_places.h"
#include "worker/data/table/number_reader.h"
#include "worker/data/table/table.h"

namespace muster {

// Collects a column's cells, one for each row. It refuses a mix of numbers and text unless text
// was asked for, so that a stray word cannot turn numbers into categories.
class ColumnBuilder {
 public:
  // `places` must know of each row before its cell is added.
  ColumnBuilder(const ColumnRequest& request, const RowPlaces* places, ChunkStore* store)
      : column_{request, ChunkedVector<double>(store), ChunkedVector<int32_t>(store)},
        places_(places) {}

  // `cell` is trimmed.
  absl::Status AddCell(std::string_view cell, NumberReader& numbers);
  // The column must not be of type kText. NaN counts as a blank.
  absl::Status AddNumber(double value);
  void AddBlank() { ++rows_; }

  CellType type() const { return column_.type; }
  // Whether `word`, in some spelling, was declared or trained on, or is in an earlier row.
  bool Knows(std::string_view word) const;
  absl::StatusOr<Column> Finish() &&;

 private:
  static constexpr int64_t kNone = -1;

  absl::Status AddWord(std::string_view word);
  // The error for `word` in a column of numbers.
  absl::Status NotNumber(std::string_view word, int64_t row) const;
  absl::Status CheckWordsAreNames() const;

  Column column_;
  const RowPlaces* places_;
  absl::flat_hash_map<std::string, int32_t> codes_;
  int64_t rows_ = 0;
  int64_t first_number_row_ = kNone;
  // The row of the first word that does not stand for a blank.
  int64_t first_word_row_ = kNone;
  std::string first_word_;
};

}  // namespace muster
