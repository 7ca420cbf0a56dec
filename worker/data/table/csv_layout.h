#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// Where the table lies in a CSV file.
struct CsvLayout {
  char delimiter = ',';
  // The line of the header, or of the first row if there is none.
  int64_t first_line = 1;
  // The header's cells, or none.
  std::vector<std::string> header;
  // One for each cell of the first line. Empty for a column that must stay blank.
  std::vector<std::string> names;
  // The first title above the header, if any was passed over without being asked to.
  std::string title;
};

// Works out from the file's first records what `options` leave open. `known_column` is a name
// that the header should hold, which tells it from the titles above it.
absl::StatusOr<CsvLayout> FindCsvLayout(const std::string& path, const v1::Csv& options,
                                        std::string_view known_column);

}  // namespace muster
