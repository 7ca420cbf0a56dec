#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

// Returns a text such as "a.csv: line 7".
std::string LinePlace(std::string_view path, int64_t line);

// Where the rows of a split came from, for messages. Rows are numbered across its files.
class RowPlaces {
 public:
  void StartFile(const std::string& path);
  // A file has either lines or plain rows.
  void AddLine(int64_t line);
  void AddRows(int64_t count) { rows_ += count; }

  int64_t rows() const { return rows_; }
  const std::string& first_path() const { return files_.front().path; }
  std::vector<int64_t> RowsPerFile() const;

  // "a.csv: line 7" or "a.parquet: row 5 (from 0)".
  std::string Of(int64_t row) const;
  // Returns that text followed by `, column "age"`.
  std::string Of(int64_t row, std::string_view column) const;

 private:
  // Rows on consecutive lines, up to the file's next run.
  struct Run {
    int32_t first_row = 0;
    int32_t first_line = 0;
  };
  struct File {
    std::string path;
    int64_t first_row = 0;
    std::vector<Run> runs;
  };

  std::vector<File> files_;
  int64_t rows_ = 0;
};

}  // namespace muster
