#include "worker/data/table/table_data.h"

#include "common/base/status.h"
#include "worker/data/table/cached_tables.h"
#include "worker/data/table/parsed_tables.h"
#include "worker/data/table/table_model.h"
#include "worker/data/table/table_reader.h"

namespace muster {
namespace {

using stored::v1::Preprocessing;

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

absl::StatusOr<std::unique_ptr<DataFiles>> ReadTables(const DataRequest& request, Notices& notices,
                                                      const TableBudget& budget) {
  if (request.needs != nullptr) MUSTER_RETURN_IF_ERROR(CheckModelTakesTables(request));
  const bool with_label = ReadsLabel(request);
  TablePlan plan{.request = request, .data = request.spec->data(), .budget = budget};
  if (request.preprocessing == nullptr) {
    MUSTER_ASSIGN_OR_RETURN(plan.columns,
                            SelectColumns(request.paths, *request.spec, with_label, notices));
  } else {
    plan.columns = ColumnsOf(*request.preprocessing, with_label);
    if (!with_label && !plan.data.label().empty()) plan.data.add_exclude(plan.data.label());
  }
  MUSTER_ASSIGN_OR_RETURN(plan.rows, CountTableRows(request.paths, plan.columns, plan.data));
  // A site's rows must not outlive its job, and rows to predict are seldom read again.
  const bool is_cached = plan.is_large() && !plan.data.has_private_() && !request.predicts;
  return is_cached ? OpenCachedTables(plan, notices) : ParseTables(plan, notices);
}

}  // namespace muster
