#include "worker/data/table/csv_records.h"

#include <algorithm>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <arrow/csv/parser.h>
#include <arrow/io/compressed.h>
#include <arrow/io/interfaces.h>
#include <arrow/util/compression.h>
#include <arrow/util/utf8.h>

#include "common/base/status.h"
#include "common/storage/arrow_status.h"
#include "common/storage/files.h"
#include "worker/data/data_limits.h"
#include "worker/data/row_places.h"
#include "worker/data/table/cell.h"

namespace muster {
namespace {

constexpr std::string_view kByteOrderMark = "\ufeff";
constexpr std::string_view kLineBreaks = "\r\n";
constexpr size_t kMaxRecord = kMaxLineBytes;
constexpr int64_t kReadBytes = 2 * kMaxLineBytes;
constexpr size_t kSlackBytes = 128;
constexpr size_t kBlockBytes = 64 << 10;

absl::Status TooLarge(const std::string& path) {
  return Invalid(path, ": is past the limit of ", kMaxCsvBytes >> 30, " GiB or ", kMaxCsvLines,
                 " lines of text; split it, or save it as Parquet");
}

absl::StatusOr<std::shared_ptr<arrow::io::InputStream>> OpenText(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(auto file, OpenFile(path));
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, At(path, FromArrow(file->GetSize())));
  if (size > kMaxCsvBytes) return TooLarge(path);
  MUSTER_ASSIGN_OR_RETURN(const auto head, At(path, FromArrow(file->Read(4))));
  MUSTER_RETURN_IF_ERROR(At(path, FromArrow(file->Seek(0))));
  const std::string_view magic(*head);
  if (magic == "PK\x03\x04" || magic == "\xd0\xcf\x11\xe0") {
    return Invalid(path, ": is a spreadsheet or a zip archive; save the table as CSV UTF-8, ",
                   "or unpack it");
  }
  if (!magic.starts_with("\x1f\x8b")) return file;
  MUSTER_ASSIGN_OR_RETURN(const auto codec,
                          FromArrow(arrow::util::Codec::Create(arrow::Compression::GZIP)));
  // The stream keeps a decompressor of its own, not the codec.
  return At(path, FromArrow(arrow::io::CompressedInputStream::Make(codec.get(), file)));
}

arrow::csv::ParseOptions OptionsFor(char delimiter) {
  arrow::csv::ParseOptions options;
  options.delimiter = delimiter;
  options.newlines_in_values = true;
  return options;
}

std::string_view CellOf(const uint8_t* data, uint32_t size, bool quoted) {
  const std::string_view cell = TrimCell({reinterpret_cast<const char*>(data), size});
  // Arrow takes quotes after padding for content.
  const bool has_quotes = !quoted && cell.size() > 1 && cell.front() == '"' && cell.back() == '"';
  return has_quotes ? TrimCell(cell.substr(1, cell.size() - 2)) : cell;
}

absl::Status CheckIsText(std::string_view text, const std::string& path, int64_t line) {
  if (arrow::util::ValidateUTF8(text) && !absl::StrContains(text, '\0')) return absl::OkStatus();
  return Invalid(LinePlace(path, line),
                 ": is not UTF-8 text; save the table as CSV UTF-8 (Parquet and safetensors files "
                 "are known by their extension)");
}

}  // namespace

absl::StatusOr<CsvRecords> CsvRecords::Open(const std::string& path, char delimiter,
                                            int64_t skip_lines) {
  arrow::util::InitializeUTF8();
  CsvRecords records;
  records.path_ = path;
  records.delimiter_ = delimiter;
  MUSTER_ASSIGN_OR_RETURN(records.stream_, OpenText(path));
  MUSTER_RETURN_IF_ERROR(records.Refill());
  if (records.buffer_.starts_with(kByteOrderMark)) records.Consume(kByteOrderMark.size());
  while (records.lines_consumed_ < skip_lines && !records.Unread().empty()) {
    MUSTER_RETURN_IF_ERROR(records.SkipLine());
  }
  return records;
}

absl::StatusOr<bool> CsvRecords::Next(bool also_blank) {
  while (true) {
    MUSTER_RETURN_IF_ERROR(Refill());
    if (Unread().empty()) return false;
    // Spreadsheets can end in a million empty rows, which need no parser.
    const size_t end = also_blank || block_left_ > 0 ? 0 : Unread().find_first_not_of(delimiter_);
    if (end != std::string_view::npos && absl::StrContains(kLineBreaks, Unread()[end])) {
      Consume(end + 1);
      continue;
    }
    MUSTER_RETURN_IF_ERROR(ParseRecord());
    if (!std::ranges::all_of(cells_, &std::string_view::empty)) return true;
    if (also_blank && (cells_.size() > 1 || absl::StrContains(text_, '"'))) return true;
  }
}

absl::StatusOr<int64_t> CsvRecords::CountRest(int64_t most) {
  const auto is_content = [&](char byte) {
    return byte != delimiter_ && byte != '"' && static_cast<uint8_t>(byte) > ' ';
  };
  int64_t count = 0;
  bool in_quotes = false;
  bool has_content = false;
  while (count <= most) {
    MUSTER_RETURN_IF_ERROR(Refill());
    if (Unread().empty()) break;
    const bool has_quotes = absl::StrContains(Unread(), '"');
    for (std::string_view rest = Unread(); !rest.empty();) {
      const size_t end = rest.find('\n');
      const std::string_view line = rest.substr(0, end);
      has_content = has_content || std::ranges::any_of(line, is_content);
      if (has_quotes) in_quotes ^= std::ranges::count(line, '"') % 2 == 1;
      if (end == std::string_view::npos) break;
      if (!in_quotes && std::exchange(has_content, false)) ++count;
      rest.remove_prefix(end + 1);
    }
    Consume(Unread().size());
  }
  return count;
}

absl::Status CsvRecords::Refill() {
  while (stream_ != nullptr && Unread().size() <= kMaxRecord) {
    MUSTER_ASSIGN_OR_RETURN(const auto block, At(path_, FromArrow(stream_->Read(kReadBytes))));
    buffer_.erase(0, std::exchange(position_, 0));
    buffer_.append(std::string_view(*block));
    bytes_read_ += block->size();
    if (block->size() == 0) {
      stream_ = nullptr;
      buffer_ += '\n';
    }
  }
  if (bytes_read_ > kMaxCsvBytes || lines_consumed_ > kMaxCsvLines) return TooLarge(path_);
  return absl::OkStatus();
}

void CsvRecords::Consume(size_t bytes) {
  const std::string_view text = Unread().substr(0, bytes);
  for (size_t i = text.find('\n'); i < bytes; i = text.find('\n', i + 1)) ++lines_consumed_;
  for (size_t i = text.find('\r'); i < bytes; i = text.find('\r', i + 1)) {
    if (buffer_[position_ + i + 1] != '\n') ++lines_consumed_;
  }
  position_ += bytes;
}

absl::Status CsvRecords::SkipLine() {
  const size_t end = Unread().substr(0, kMaxRecord).find_first_of(kLineBreaks);
  Consume(end == std::string_view::npos ? kMaxRecord : end + 1);
  return Refill();
}

void CsvRecords::ParseBlock() {
  std::string_view lines = Unread().substr(0, kBlockBytes);
  lines = lines.substr(0, lines.rfind('\n') + 1);
  const auto count = static_cast<int32_t>(std::ranges::count(lines, '\n'));
  next_block_line_ = lines_consumed_ + count;
  // With no other line break, only an empty line or a quoted break makes fewer records than lines.
  for (size_t i = lines.find('\r'); i < lines.size(); i = lines.find('\r', i + 1)) {
    if (lines[i + 1] != '\n') return;
  }
  if (count == 0 || !CheckIsText(lines, path_, line_).ok()) return;
  parser_ = std::make_shared<arrow::csv::BlockParser>(OptionsFor(delimiter_), /*num_cols=*/-1,
                                                      /*first_row=*/-1, /*max_num_rows=*/count);
  uint32_t size = 0;
  if (!parser_->Parse(lines, &size).ok() || parser_->num_rows() != count) return;
  const int32_t width = parser_->num_cols();
  if (width > kMaxColumns) return;
  block_.resize(block_left_ = static_cast<size_t>(count) * width);
  for (int32_t column = 0; column < width; ++column) {
    size_t next = column;
    std::ignore =
        parser_->VisitColumn(column, [&](const uint8_t* data, uint32_t bytes, bool quoted) {
          block_[std::exchange(next, next + width)] = CellOf(data, bytes, quoted);
          return arrow::Status::OK();
        });
  }
}

void CsvRecords::TakeFromBlock() {
  const auto row = std::span(block_).last(block_left_).first(parser_->num_cols());
  cells_.assign(row.begin(), row.end());
  block_left_ -= row.size();
  text_ = Unread().substr(0, Unread().find('\n') + 1);
  position_ += text_.size();
  ++lines_consumed_;
}

absl::Status CsvRecords::ParseRecord() {
  line_ = lines_consumed_ + 1;
  if (block_left_ == 0 && lines_consumed_ >= next_block_line_) ParseBlock();
  if (block_left_ > 0) {
    TakeFromBlock();
    return absl::OkStatus();
  }
  const arrow::csv::ParseOptions options = OptionsFor(delimiter_);
  const std::string_view reach = Unread().substr(0, kMaxRecord);
  uint32_t size = 0;
  // The parser allocates as much as it is shown, so start near the last record's size.
  for (size_t shown = text_.size() + kSlackBytes;; shown *= 2) {
    parser_ = std::make_shared<arrow::csv::BlockParser>(options, /*num_cols=*/-1, /*first_row=*/-1,
                                                        /*max_num_rows=*/1);
    // Its only error is that of being shown no whole record.
    if (parser_->Parse(reach.substr(0, shown), &size).ok() && parser_->num_rows() == 1) break;
    if (shown < reach.size()) continue;
    if (reach.find_first_of(kLineBreaks) != std::string_view::npos) {
      MUSTER_RETURN_IF_ERROR(
          CheckIsText(reach.substr(0, reach.find_first_of(kLineBreaks)), path_, line_));
      return Invalid(LinePlace(path_, line_), ": a quote is never closed; close or remove it");
    }
    return Invalid(LinePlace(path_, line_), ": is longer than the limit of ", kMaxLineBytes,
                   " bytes; check that this is a CSV file, or save wider data as safetensors");
  }
  text_ = reach.substr(0, size);
  MUSTER_RETURN_IF_ERROR(CheckIsText(text_, path_, line_));
  Consume(size);
  const std::string_view content = text_.substr(0, text_.find_last_not_of(kLineBreaks) + 1);
  return TakeCells(absl::StrContains(content, '\n') || absl::StrContains(content, '\r'));
}

absl::Status CsvRecords::TakeCells(bool spans_lines) {
  if (parser_->num_cols() > kMaxColumns) {
    return Invalid(LinePlace(path_, line_), ": has ", parser_->num_cols(),
                   " columns, and the limit is ", kMaxColumns, "; save wider data as safetensors");
  }
  cells_.clear();
  bool has_stray_quote = false;
  std::ignore = parser_->VisitLastRow([&](const uint8_t* data, uint32_t size, bool quoted) {
    const std::string_view cell(reinterpret_cast<const char*>(data), size);
    // Arrow lets a quote end within a cell, so two stray ones would swallow the rows between.
    if (spans_lines && cell.find_first_of(kLineBreaks) != std::string_view::npos) {
      const std::string spelling = absl::StrReplaceAll(TrimCell(cell), {{"\"", "\"\""}});
      has_stray_quote |= !absl::StrContains(text_, spelling);
    }
    cells_.push_back(CellOf(data, size, quoted));
    return arrow::Status::OK();
  });
  if (!has_stray_quote) return absl::OkStatus();
  return Invalid(LinePlace(path_, line_), ": a quote is not closed until within a cell of line ",
                 lines_consumed_, "; close or remove it");
}

}  // namespace muster
