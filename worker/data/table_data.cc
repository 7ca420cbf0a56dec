#include "worker/data/table_data.h"

#include <algorithm>
#include <utility>

#include "common/status.h"
#include "worker/data/hold_out.h"
#include "worker/data/table_encoder.h"
#include "worker/data/table_fit.h"
#include "worker/data/table_reader.h"

namespace muster {
namespace {

using Notices = std::vector<std::string>;
using Rows = std::span<const int64_t>;
using stored::v1::Preprocessing;

class EncodedTable final : public Dataset {
 public:
  EncodedTable(std::vector<float> inputs, std::vector<float> labels)
      : inputs_(std::move(inputs)), labels_(std::move(labels)) {}

  int64_t rows() const override { return std::ssize(labels_); }

  void GatherInputs(Rows rows, float* inputs) const override {
    const size_t width = inputs_.size() / labels_.size();
    for (const int64_t row : rows) inputs = std::copy_n(&inputs_[row * width], width, inputs);
  }

  void GatherClasses(Rows rows, int64_t* classes) const override {
    for (const int64_t row : rows) *classes++ = static_cast<int64_t>(labels_[row]);
  }

  void GatherTargets(Rows rows, float* targets) const override {
    for (const int64_t row : rows) *targets++ = labels_[row];
  }

 private:
  std::vector<float> inputs_;
  // A float holds every class up to kMaxClasses exactly.
  std::vector<float> labels_;
};

absl::StatusOr<std::unique_ptr<Dataset>> EncodeTable(const Table& table, Rows rows,
                                                     const Preprocessing& preprocessing,
                                                     v1::Loss loss, Notices& notices) {
  MUSTER_ASSIGN_OR_RETURN(auto labels, EncodeLabels(table, rows, preprocessing, loss));
  MUSTER_ASSIGN_OR_RETURN(auto inputs, EncodeInputs(table, rows, preprocessing, notices));
  return std::make_unique<EncodedTable>(std::move(inputs), std::move(labels));
}

class TrainingTables final : public TrainingFiles {
 public:
  TrainingTables(Table table, v1::JobSpec spec)
      : table_(std::move(table)), spec_(std::move(spec)) {}

  const RowPlaces& places() const override { return table_.places; }

  absl::StatusOr<Preprocessing> Fit(Rows rows, Notices& notices) const override {
    return FitTable(table_, rows, spec_, notices);
  }

  absl::StatusOr<std::unique_ptr<Dataset>> Encode(Rows rows, const Preprocessing& preprocessing,
                                                  Notices& notices) const override {
    return EncodeTable(table_, rows, preprocessing, spec_.loss(), notices);
  }

 private:
  Table table_;
  v1::JobSpec spec_;
};

std::vector<ColumnRequest> ColumnsOf(const Preprocessing& preprocessing) {
  std::vector<ColumnRequest> columns;
  for (const stored::v1::Feature& feature : preprocessing.features()) {
    columns.push_back({.name = feature.column(),
                       .type = feature.has_categorical() ? CellType::kText : CellType::kNumber});
  }
  const stored::v1::Label& label = preprocessing.label();
  columns.push_back({.name = label.column(),
                     .type = label.classes().empty() ? CellType::kNumber : CellType::kText});
  return columns;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TrainingFiles>> ReadTrainingTables(const v1::JobSpec& spec,
                                                                  Notices& notices) {
  MUSTER_ASSIGN_OR_RETURN(const auto columns, SelectColumns(spec, notices));
  const std::vector<std::string> paths(spec.data().train().begin(), spec.data().train().end());
  MUSTER_ASSIGN_OR_RETURN(Table table, ReadTable(paths, columns, spec.data(), notices));
  return std::make_unique<TrainingTables>(std::move(table), spec);
}

absl::StatusOr<std::unique_ptr<Dataset>> LoadTables(std::span<const std::string> paths,
                                                    const v1::JobSpec& spec,
                                                    const Preprocessing& preprocessing,
                                                    Notices& notices) {
  MUSTER_ASSIGN_OR_RETURN(const Table table,
                          ReadTable(paths, ColumnsOf(preprocessing), spec.data(), notices));
  return EncodeTable(table, AllRows(table.places.rows()), preprocessing, spec.loss(), notices);
}

}  // namespace muster
