#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <absl/status/status.h>

#include "worker/data/row_places.h"

namespace muster {

// Reads the numbers of one file. Unless it is told the decimal mark, it takes a point or a comma
// for one, and Check() then says whether the file as a whole bears that out.
class NumberReader {
 public:
  // `decimal` is ".", "," or empty. With `expect_point`, "1.234" needs no other evidence.
  NumberReader(std::string_view decimal, bool expect_point)
      : decimal_(decimal), expect_point_(expect_point) {}

  std::optional<double> Read(std::string_view cell, int64_t row, std::string_view column);
  // If this fails, the values that were read must be discarded.
  absl::Status Check(const RowPlaces& places) const;

 private:
  // The first cell with a mark, or the first in which it can only be a decimal mark.
  struct Evidence {
    std::string cell;
    std::string column;
    int64_t row = 0;
    bool certain = false;

    bool found() const { return !cell.empty(); }
    void Note(std::string_view new_cell, int64_t new_row, std::string_view new_column);
  };

  std::string decimal_;
  bool expect_point_;
  Evidence point_;
  Evidence comma_;
};

}  // namespace muster
