#include "worker/data/table/table_model.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "common/base/status.h"
#include "common/spec/field_checks.h"

namespace muster {
namespace {

using stored::v1::Feature;
using stored::v1::Preprocessing;

// An encoded table holds floats.
constexpr int64_t kMaxExact = int64_t{1} << 24;

absl::StatusOr<FieldNeed> FeatureNeed(const InputNeed& need, const Preprocessing& preprocessing,
                                      ModelFit& fit) {
  const auto& features = preprocessing.features();
  const auto text = std::ranges::find_if(features, &Feature::has_categorical);
  if (text != features.end() && need.kind == InputKind::kInteger) {
    return Invalid("column ", Quoted(text->column()), " holds categories, but the model's ",
                   need.name, " takes integers; number them, or list the column in data.exclude");
  }
  absl::StatusOr<FieldNeed> wanted = fit.Input(need, {preprocessing.inputs()});
  if (wanted.ok()) return wanted;
  const std::string one_hot =
      text == features.end()
          ? ""
          : absl::StrCat(" (categories are one-hot encoded: ", Quoted(text->column()), " gives ",
                         text->categorical().categories_size(), ")");
  return Invalid("its ", features.size(), " feature columns give ", preprocessing.inputs(),
                 " values in a row", one_hot, ", but ", wanted.status().message());
}

absl::StatusOr<FieldNeed> LabelNeed(const DataRequest& request, const stored::v1::Label& label,
                                    ModelFit& fit) {
  const ModelNeeds& needs = *request.needs;
  const std::string start = "the label " + Quoted(label.column());
  absl::StatusOr<FieldNeed> wanted = request.labelled ? fit.Label(*request.spec, needs.output, {})
                                                      : fit.Input(needs.inputs[1], {});
  if (!wanted.ok())
    return Invalid(start, " is one value in a row, but ", wanted.status().message());
  if (label.classes_size() - 1 > wanted->rule.most) {
    return Invalid(start, " has ", label.classes_size(), " classes, but the model has ",
                   wanted->rule.most + 1, "; export a model with more outputs");
  }
  return wanted;
}

absl::Status CheckWhole(double cell, const ValueRule& rule) {
  if (std::isnan(cell)) return Invalid("is blank, but the model takes a whole number; fill it in");
  MUSTER_RETURN_IF_ERROR(rule.Check(cell));
  if (std::abs(cell) <= kMaxExact) return absl::OkStatus();
  return Invalid("is beyond ", kMaxExact, ", the limit for integers in a table; use safetensors");
}

}  // namespace

absl::Status CheckModelTakesTables(const DataRequest& request) {
  const v1::Data& data = request.spec->data();
  const std::vector<InputNeed>& inputs = request.needs->inputs;
  const bool has_own_loss = request.spec->loss() == v1::MODEL;
  if (inputs.empty() || inputs.size() > (has_own_loss ? 2 : 1)) {
    return Invalid(request.paths[0], ": a table feeds one input, and with `loss: model` its label ",
                   "a second, but the model has ", inputs.size(),
                   "; save a tensor for each in a safetensors file");
  }
  if (has_own_loss && !request.predicts && inputs.size() == 1 && !data.label().empty()) {
    return Invalid("data.label: the model computes its loss from one input, so it has none for ",
                   "the label; list the column in data.exclude instead, or use a built-in loss");
  }
  if (data.standardize() && inputs[0].kind != InputKind::kFloating) {
    return Invalid("data.standardize: the model's ", inputs[0].name,
                   " takes whole numbers; remove it");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<FieldNeed>> TableNeeds(const DataRequest& request,
                                                  const Preprocessing& preprocessing,
                                                  bool has_label) {
  const std::string& path = request.paths[0];
  ModelFit fit(/*is_table=*/true);
  std::vector<FieldNeed> wanted_fields(has_label ? 2 : 1);
  MUSTER_ASSIGN_OR_RETURN(wanted_fields[0],
                          At(path, FeatureNeed(request.needs->inputs[0], preprocessing, fit)));
  if (has_label) {
    MUSTER_ASSIGN_OR_RETURN(wanted_fields[1],
                            At(path, LabelNeed(request, preprocessing.label(), fit)));
  }
  return wanted_fields;
}

absl::Status CheckWholeCells(const Table& table, std::span<const int64_t> rows,
                             std::span<const FieldNeed> wanted_fields) {
  for (const Column& column : table.columns) {
    const FieldNeed& wanted =
        &column == &table.columns.back() ? wanted_fields.back() : wanted_fields.front();
    if (!wanted.field.integer || column.is_text()) continue;
    for (const int64_t row : rows) {
      if (const absl::Status status = CheckWhole(column.numbers[row], wanted.rule); !status.ok()) {
        return At(table.places.Of(row, column.name), status);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace muster
