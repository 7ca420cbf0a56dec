#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

namespace muster {

// The names of a file's columns. An empty one belongs to a column without content.
class ColumnNames {
 public:
  // Refuses duplicates. `place` is the file or its header line, and starts each error.
  static absl::StatusOr<ColumnNames> Make(std::string place, std::vector<std::string> names);

  const std::string& place() const { return place_; }
  const std::vector<std::string>& all() const { return names_; }

  // Ignores spaces around `name` and, if only one column then fits, letter case.
  // `wanted_by` says who asks, such as "data.label".
  absl::StatusOr<size_t> Find(std::string_view name, std::string_view wanted_by) const;

 private:
  std::string place_;
  std::vector<std::string> names_;
  absl::flat_hash_map<std::string, size_t> exact_;
  absl::flat_hash_map<std::string, std::vector<size_t>> by_lower_case_;
};

}  // namespace muster
