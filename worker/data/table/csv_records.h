#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

namespace arrow {
namespace csv {
class BlockParser;
}
namespace io {
class InputStream;
}
}  // namespace arrow

namespace muster {

// Streams the records of a UTF-8 file, gzipped or not. It drives the parser of Arrow's streaming
// reader itself, because that reader knows neither a row's line nor rows of different widths. The
// parser takes a block of lines at once if each is one record of the same width.
class CsvRecords {
 public:
  static absl::StatusOr<CsvRecords> Open(const std::string& path, char delimiter,
                                         int64_t skip_lines);

  // Moves to the next record that has any content or, if `also_blank`, a delimiter or a quote.
  // False at the end of the file.
  absl::StatusOr<bool> Next(bool also_blank = false);
  // Passes over the records that are left, without parsing them, until it has counted more than
  // `most`. It misses those that no line feed ends.
  absl::StatusOr<int64_t> CountRest(int64_t most);

  // Trimmed, and valid until the next move.
  std::span<const std::string_view> cells() const { return cells_; }
  // The record as the file spells it.
  std::string_view text() const { return text_; }
  // Where the record starts, from 1.
  int64_t line() const { return line_; }
  // Where it ends.
  int64_t last_line() const { return lines_consumed_; }

 private:
  std::string_view Unread() const { return std::string_view(buffer_).substr(position_); }
  // Buffers more than the longest record, or else the rest of the file and a line break.
  absl::Status Refill();
  void Consume(size_t bytes);
  absl::Status SkipLine();
  absl::Status ParseRecord();
  // Parses the next block of lines, or leaves them to be parsed one by one.
  void ParseBlock();
  void TakeFromBlock();
  absl::Status TakeCells(bool spans_lines);

  std::string path_;
  char delimiter_ = ',';
  std::shared_ptr<arrow::io::InputStream> stream_;  // Null once exhausted.
  int64_t bytes_read_ = 0;
  std::string buffer_;
  size_t position_ = 0;
  int64_t lines_consumed_ = 0;

  std::shared_ptr<arrow::csv::BlockParser> parser_;  // Owns the cells' text.
  // The cells of a block, row after row, and how many of them are not yet taken.
  std::vector<std::string_view> block_;
  size_t block_left_ = 0;
  // No block is tried before this many lines are consumed.
  int64_t next_block_line_ = 0;
  std::vector<std::string_view> cells_;
  std::string_view text_;
  int64_t line_ = 0;
};

}  // namespace muster
