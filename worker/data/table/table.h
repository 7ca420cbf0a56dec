#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "worker/data/row_places.h"
#include "worker/data/table/chunked_vector.h"

namespace muster {

enum class CellType : uint8_t {
  kInferred,  // All numbers or all text, whichever the cells are.
  kNumber,
  kUndeclared,  // Numbers, since it is private data and not in data.categories.
  kText,
};

// A column that is to be read, and what is known of it beforehand.
struct ColumnRequest {
  std::string name;
  // An inferred column may turn out to be numbers or text.
  CellType type = CellType::kInferred;
  // The categories from data.categories. They are set only for the training files.
  std::vector<std::string> declared;
  // The categories of the training rows, for a file after those.
  std::vector<std::string> trained;
  // The mean of the numbers that the model was trained on; 0 in the training files.
  double trained_mean = 0;
};

// A column with its cells.
struct Column : ColumnRequest {
  static constexpr int32_t kBlank = ChunkedVector<int32_t>::kBlank;

  // One for each row, unless the column is text. Each fits a float, or is NaN for a blank.
  ChunkedVector<double> numbers;
  // One for each row of a text column: an index into `words`, or kBlank.
  ChunkedVector<int32_t> codes;
  std::vector<std::string> words;

  bool is_text() const { return type == CellType::kText || !codes.empty(); }
};

// The wanted columns of one or more files, whatever their format.
struct Table {
  // Its status must be checked after every pass over the cells.
  std::unique_ptr<ChunkStore> store;
  std::vector<Column> columns;
  RowPlaces places;
};

}  // namespace muster
