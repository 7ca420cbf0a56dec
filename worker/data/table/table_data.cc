#include "worker/data/table/table_data.h"

#include <algorithm>
#include <utility>

#include "common/base/status.h"
#include "worker/data/checksum.h"
#include "worker/data/table/table_encoder.h"
#include "worker/data/table/table_fit.h"
#include "worker/data/table/table_model.h"
#include "worker/data/table/table_reader.h"

namespace muster {
namespace {

using stored::v1::Preprocessing;

// A Dataset of encoded rows that are all in memory.
class EncodedTable final : public Dataset {
 public:
  explicit EncodedTable(int64_t rows) : rows_(rows) {}

  void Add(Field field, std::vector<float> values) {
    fields_.push_back(std::move(field));
    values_.push_back(std::move(values));
  }

  int64_t rows() const override { return rows_; }
  const std::vector<Field>& fields() const override { return fields_; }

  void Gather(size_t field, std::span<const int64_t> rows, void* values) const override {
    if (fields_[field].integer) {
      Copy(values_[field], rows, static_cast<int64_t*>(values));
    } else {
      Copy(values_[field], rows, static_cast<float*>(values));
    }
  }

 private:
  template <typename Value>
  void Copy(const std::vector<float>& from, std::span<const int64_t> rows, Value* values) const {
    if (rows.empty()) return;
    const size_t width = from.size() / rows_;
    // So that the cache misses overlap.
    for (const int64_t row : rows) __builtin_prefetch(&from[row * width]);
    for (const int64_t row : rows) values = std::copy_n(&from[row * width], width, values);
  }

  int64_t rows_;
  std::vector<Field> fields_;
  // Integers too: they have been checked to be small enough.
  std::vector<std::vector<float>> values_;
};

bool ReadsLabel(const DataRequest& request) {
  return request.labelled || (request.needs != nullptr && request.needs->inputs.size() == 2);
}

// The DataFiles for CSV and Parquet tables, whose cells it holds in memory.
class Tables final : public DataFiles {
 public:
  Tables(const DataRequest& request, Table table)
      : request_(request), spec_(*request.spec), table_(std::move(table)) {
    // An exported model brings its classes, so the encoder need not count or check them.
    if (request.needs != nullptr && spec_.loss() == v1::CROSS_ENTROPY) {
      spec_.set_loss(v1::MODEL);
      spec_.mutable_data()->clear_classes();
    }
  }

  const RowPlaces& places() const override { return table_.places; }

  absl::StatusOr<std::vector<Moments>> Measure(const RowList& rows) const override {
    return MeasureTable(table_, rows.ToVector(), spec_);
  }

  absl::StatusOr<Preprocessing> Fit(const RowList& rows, std::span<const Moments> moments,
                                    Notices& notices) const override {
    MUSTER_ASSIGN_OR_RETURN(Preprocessing result,
                            FitTable(table_, rows.ToVector(), moments, spec_, notices));
    MUSTER_ASSIGN_OR_RETURN(const auto wanted_fields, FieldNeeds(result));
    if (wanted_fields.back().classes != 0)
      result.set_outputs(static_cast<int32_t>(wanted_fields.back().classes));
    return result;
  }

  absl::StatusOr<Encoded> Encode(const RowList& list, const Preprocessing& preprocessing,
                                 Notices& notices) const override {
    const std::vector<int64_t> rows = list.ToVector();
    MUSTER_ASSIGN_OR_RETURN(const auto wanted_fields, FieldNeeds(preprocessing));
    std::vector<float> labels;
    if (ReadsLabel(request_)) {
      MUSTER_ASSIGN_OR_RETURN(labels, EncodeLabels(table_, rows, preprocessing, spec_));
    }
    if (request_.needs != nullptr)
      MUSTER_RETURN_IF_ERROR(CheckWholeCells(table_, rows, wanted_fields));
    MUSTER_ASSIGN_OR_RETURN(auto inputs, EncodeInputs(table_, rows, preprocessing, notices));
    const bool has_ignored_labels =
        wanted_fields.back().rule.ignorable && std::ranges::count(labels, float{kIgnoredLabel}) > 0;
    auto table = std::make_unique<EncodedTable>(list.size());
    table->Add(wanted_fields[0].field, std::move(inputs));
    if (ReadsLabel(request_)) table->Add(wanted_fields[1].field, std::move(labels));
    MUSTER_ASSIGN_OR_RETURN(const uint32_t crc32c, ChecksumRows(*table));
    return Encoded{.examples = std::move(table),
                   .crc32c = crc32c,
                   .has_ignored_labels = has_ignored_labels,
                   .has_blanks = FindBlanks(table_, rows, preprocessing)};
  }

 private:
  absl::StatusOr<std::vector<FieldNeed>> FieldNeeds(const Preprocessing& preprocessing) const {
    if (request_.needs != nullptr) return TableNeeds(request_, preprocessing, ReadsLabel(request_));
    const Field label = spec_.loss() == v1::CROSS_ENTROPY
                            ? Field{.integer = true}
                            : Field{.shape = {preprocessing.outputs()}};
    return std::vector<FieldNeed>{{.field = {.shape = {preprocessing.inputs()}}}, {.field = label}};
  }

  DataRequest request_;
  v1::JobSpec spec_;
  Table table_;
};

std::vector<ColumnRequest> ColumnsOf(const Preprocessing& preprocessing, bool with_label) {
  std::vector<ColumnRequest> columns;
  for (const stored::v1::Feature& feature : preprocessing.features()) {
    const auto& categories = feature.categorical().categories();
    columns.push_back({.name = feature.column(),
                       .type = feature.has_categorical() ? CellType::kText : CellType::kNumber,
                       .trained = {categories.begin(), categories.end()},
                       .trained_mean = feature.numeric().fill()});
  }
  if (!with_label) return columns;
  const stored::v1::Label& label = preprocessing.label();
  columns.push_back({.name = label.column(),
                     .type = label.classes().empty() ? CellType::kNumber : CellType::kText,
                     .trained = {label.classes().begin(), label.classes().end()}});
  return columns;
}

}  // namespace

absl::StatusOr<std::unique_ptr<DataFiles>> ReadTables(const DataRequest& request,
                                                      Notices& notices) {
  if (request.needs != nullptr) MUSTER_RETURN_IF_ERROR(CheckModelTakesTables(request));
  const bool with_label = ReadsLabel(request);
  v1::Data data = request.spec->data();
  std::vector<ColumnRequest> columns;
  if (request.preprocessing == nullptr) {
    MUSTER_ASSIGN_OR_RETURN(columns,
                            SelectColumns(request.paths, *request.spec, with_label, notices));
  } else {
    columns = ColumnsOf(*request.preprocessing, with_label);
    if (!with_label && !data.label().empty()) data.add_exclude(data.label());
  }
  MUSTER_ASSIGN_OR_RETURN(Table table,
                          ReadTable(request.paths, columns, data, request.predicts, notices));
  return std::make_unique<Tables>(request, std::move(table));
}

}  // namespace muster
