#include "worker/data/table/parsed_tables.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include <absl/crc/crc32c.h>
#include <absl/log/absl_check.h>
#include <arrow/buffer.h>

#include "common/base/status.h"
#include "common/storage/files.h"
#include "worker/data/table/encoded_rows.h"
#include "worker/data/table/table_encoder.h"
#include "worker/data/table/table_fit.h"
#include "worker/data/table/table_model.h"
#include "worker/data/table/table_reader.h"

namespace muster {
namespace {

using stored::v1::Preprocessing;

// Columns become rows in groups that stay in the processor's cache.
constexpr int64_t kGroupBytes = 256 << 10;

// Writes `values` as one field of rows that are `stride` bytes apart.
void Interleave(const std::vector<float>& values, const Field& field, int64_t rows, int64_t stride,
                char* first) {
  const int64_t width = std::ssize(values) / rows;
  ABSL_CHECK_EQ(EncodedBytes(field), width * (field.integer ? 8 : 4));
  for (int64_t row = 0; row < rows; ++row) {
    char* const to = first + row * stride;
    if (!field.integer) std::memcpy(to, &values[row * width], width * sizeof(float));
    for (int64_t at = 0; field.integer && at < width; ++at) {
      // Integers have been checked to be small enough for a float.
      const auto whole = static_cast<int64_t>(values[row * width + at]);
      std::memcpy(to + at * sizeof(whole), &whole, sizeof(whole));
    }
  }
}

// The DataFiles for CSV and Parquet tables whose cells have been read.
class ParsedTables final : public DataFiles {
 public:
  ParsedTables(const TablePlan& plan, Table table, RowFileMaker make_file)
      : request_(plan.request),
        spec_(*request_.spec),
        budget_(plan.budget),
        is_large_(plan.is_large() ||
                  budget_.IsLarge(table.places.rows(), std::ssize(table.columns))),
        table_(std::move(table)),
        make_file_(std::move(make_file)) {
    // An exported model brings its classes, so the encoder need not count or check them.
    if (request_.needs != nullptr && spec_.loss() == v1::CROSS_ENTROPY) {
      spec_.set_loss(v1::MODEL);
      spec_.mutable_data()->clear_classes();
    }
  }

  const RowPlaces& places() const override { return table_.places; }
  bool is_large() const override { return is_large_; }

  absl::StatusOr<std::vector<Moments>> Measure(const RowList& rows) const override {
    return UnlessCellsLost<std::vector<Moments>>(MeasureTable(table_, rows, spec_));
  }

  absl::StatusOr<Preprocessing> Fit(const RowList& rows, std::span<const Moments> moments,
                                    Notices& notices) const override {
    MUSTER_ASSIGN_OR_RETURN(Preprocessing result,
                            UnlessCellsLost(FitTable(table_, rows, moments, spec_, notices)));
    MUSTER_ASSIGN_OR_RETURN(const auto wanted_fields, FieldNeeds(result));
    if (wanted_fields.back().classes != 0)
      result.set_outputs(static_cast<int32_t>(wanted_fields.back().classes));
    return result;
  }

  absl::StatusOr<Encoded> Encode(const RowList& rows, const Preprocessing& preprocessing,
                                 Notices& notices) const override {
    MUSTER_ASSIGN_OR_RETURN(const auto wanted_fields, FieldNeeds(preprocessing));
    std::vector<Field> fields = {wanted_fields[0].field};
    if (ReadsLabel(request_)) fields.push_back(wanted_fields[1].field);
    const int64_t bytes = rows.size() * EncodedBytes(fields);
    const bool in_blocks =
        is_large_ ||
        rows.size() * preprocessing.inputs() * int64_t{sizeof(float)} > budget_.large_input_bytes;
    const auto encode_to = [&](Append append) {
      return UnlessCellsLost(EncodeTo(append, rows, preprocessing, wanted_fields, fields, notices));
    };
    if (!in_blocks && bytes <= budget_.memory_bytes) {
      std::string all;
      all.reserve(bytes);
      MUSTER_ASSIGN_OR_RETURN(Encoded encoded, encode_to([&](std::string_view more) {
                                all += more;
                                return absl::OkStatus();
                              }));
      encoded.examples = RowsInBuffer(std::move(fields), arrow::Buffer::FromString(std::move(all)));
      return encoded;
    }
    MUSTER_ASSIGN_OR_RETURN(TemporaryFile file, MakeFile(bytes));
    MUSTER_ASSIGN_OR_RETURN(Encoded encoded,
                            encode_to([&](std::string_view more) { return file.Append(more); }));
    if (in_blocks) {
      SetRowsInBlocks(std::move(fields), std::move(file), budget_, encoded);
    } else {
      MUSTER_ASSIGN_OR_RETURN(auto mapped, file.Map());
      encoded.examples = RowsInBuffer(std::move(fields), std::move(mapped));
    }
    return encoded;
  }

 private:
  // A failure of the disk explains any other error.
  template <typename Result>
  absl::StatusOr<Result> UnlessCellsLost(absl::StatusOr<Result> result) const {
    MUSTER_RETURN_IF_ERROR(table_.store->status());
    return result;
  }

  absl::StatusOr<TemporaryFile> MakeFile(int64_t bytes) const {
    MUSTER_ASSIGN_OR_RETURN(TemporaryFile file,
                            make_file_ ? make_file_(bytes) : TemporaryFile::CreateUnnamed());
    MUSTER_RETURN_IF_ERROR(At(table_.places.first_path(), CheckTemporarySpace(bytes)));
    return file;
  }

  // Returns all but the dataset.
  absl::StatusOr<Encoded> EncodeTo(Append append, const RowList& list,
                                   const Preprocessing& preprocessing,
                                   std::span<const FieldNeed> wanted_fields,
                                   std::span<const Field> fields, Notices& notices) const {
    const int64_t row_bytes = EncodedBytes(fields);
    const int64_t group_rows = DivideUp(kGroupBytes, row_bytes);
    TableEncoder encoder(&table_, &preprocessing, &spec_);
    Encoded encoded;
    absl::crc32c_t crc{0};
    std::vector<int64_t> rows;
    std::vector<float> inputs;
    std::vector<float> labels;
    std::string bytes;
    for (auto next = list.begin(); next != RowList::end();) {
      for (rows.clear(); std::ssize(rows) < group_rows && next != RowList::end(); ++next) {
        rows.push_back(*next);
      }
      if (ReadsLabel(request_)) MUSTER_RETURN_IF_ERROR(encoder.EncodeLabels(rows, labels));
      if (request_.needs != nullptr)
        MUSTER_RETURN_IF_ERROR(CheckWholeCells(table_, rows, wanted_fields));
      MUSTER_RETURN_IF_ERROR(encoder.EncodeInputs(rows, inputs));
      encoded.has_ignored_labels |= wanted_fields.back().rule.ignorable &&
                                    std::ranges::count(labels, float{kIgnoredLabel}) > 0;
      bytes.resize(rows.size() * row_bytes);
      Interleave(inputs, fields[0], std::ssize(rows), row_bytes, bytes.data());
      if (ReadsLabel(request_)) {
        Interleave(labels, fields[1], std::ssize(rows), row_bytes, &bytes[EncodedBytes(fields[0])]);
      }
      crc = absl::ExtendCrc32c(crc, bytes);
      MUSTER_RETURN_IF_ERROR(append(bytes));
    }
    encoder.AddNotices(list.size(), notices);
    encoded.crc32c = static_cast<uint32_t>(crc);
    encoded.has_blanks = encoder.FindBlanks();
    return encoded;
  }

  absl::StatusOr<std::vector<FieldNeed>> FieldNeeds(const Preprocessing& preprocessing) const {
    if (request_.needs != nullptr) return TableNeeds(request_, preprocessing, ReadsLabel(request_));
    const Field label = spec_.loss() == v1::CROSS_ENTROPY
                            ? Field{.integer = true}
                            : Field{.shape = {preprocessing.outputs()}};
    if (ReadsLabel(request_) && !label.integer && preprocessing.outputs() != 1) {
      return Invalid("preprocessing.json: has ", preprocessing.outputs(),
                     " outputs, but a table's ",
                     "label is one value; restore the file that the job wrote");
    }
    return std::vector<FieldNeed>{{.field = {.shape = {preprocessing.inputs()}}}, {.field = label}};
  }

  DataRequest request_;
  v1::JobSpec spec_;
  TableBudget budget_;
  bool is_large_;
  Table table_;
  RowFileMaker make_file_;
};

}  // namespace

bool ReadsLabel(const DataRequest& request) {
  return request.labelled || (request.needs != nullptr && request.needs->inputs.size() == 2);
}

absl::StatusOr<std::unique_ptr<DataFiles>> ParseTables(const TablePlan& plan, Notices& notices,
                                                       RowFileMaker make_file) {
  const DataRequest& request = plan.request;
  const int64_t memory_bytes = plan.is_large() ? 0 : plan.budget.memory_bytes;
  // Reading until the disk is full would take minutes.
  if (const int64_t bytes = plan.least_bytes() - 2 * memory_bytes; bytes > 0) {
    MUSTER_RETURN_IF_ERROR(At(request.paths[0], CheckTemporarySpace(bytes)));
  }
  MUSTER_ASSIGN_OR_RETURN(Table table, ReadTable(request.paths, plan.columns, plan.data,
                                                 request.predicts, memory_bytes, notices));
  return std::make_unique<ParsedTables>(plan, std::move(table), std::move(make_file));
}

}  // namespace muster
