#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/status/status.h>

#include "worker/data/row_places.h"
#include "worker/data/table/table.h"

namespace muster {

// Reads the numbers of one file. Unless it is told the decimal mark, it takes the mark in a cell
// such as "1,234" for one, until Finish() has the evidence of the whole file.
class NumberReader {
 public:
  // `decimal` is ".", "," or empty. With `expect_point`, "1.234" needs no other evidence.
  NumberReader(std::string_view decimal, bool expect_point)
      : decimal_(decimal), expect_point_(expect_point) {}

  // The caller puts the result into `column`, which must stay in place until Finish.
  std::optional<double> Read(std::string_view cell, int64_t row, Column& column);
  // Corrects the cells whose mark has turned out to separate thousands. If this fails, the values
  // that were read must be discarded.
  absl::Status Finish(const RowPlaces& places) const;

 private:
  // The first cell with a mark, or the first which shows that it is the decimal mark.
  struct Evidence {
    std::string cell;
    std::string column;
    int64_t row = 0;
    bool certain = false;
    // The rows that have the mark before three digits, as long as it is not certain. The columns
    // are in the order of their first such cell.
    std::vector<std::pair<Column*, ChunkedVector<int64_t>>> doubtful;
    absl::flat_hash_map<const Column*, size_t> index_in_doubtful;

    // Where a cell has shown the decimal mark, and whether one has had a fraction.
    absl::flat_hash_set<const Column*> certain_in;
    bool has_fraction = false;

    bool found() const { return !cell.empty(); }
    void Note(std::string_view new_cell, int64_t new_row, Column& new_column, char mark);
    void TakeForThousands() const;
    // Whether every doubtful cell would be nearer to its column's trained mean as thousands.
    bool FitsBetterAsThousands() const;
  };

  std::string decimal_;
  bool expect_point_;
  Evidence point_;
  Evidence comma_;
};

}  // namespace muster
