#include "worker/data/job_data.h"

#include <utility>

#include "common/status.h"
#include "worker/data/data_files.h"
#include "worker/data/data_limits.h"
#include "worker/data/file_format.h"
#include "worker/data/hold_out.h"
#include "worker/data/named_tensors.h"
#include "worker/data/table_data.h"
#include "worker/data/tensor_data.h"
#include "worker/data/token_data.h"

namespace muster {
namespace {

using stored::v1::Preprocessing;

bool HoldsTensors(const std::string& path) { return FormatOf(path) == FileFormat::kSafetensors; }

absl::Status CheckFormat(const std::string& path, const v1::Data& data) {
  if (data.train().empty() || HoldsTensors(path) == HoldsTensors(data.train(0))) {
    return absl::OkStatus();
  }
  return Invalid(path, ": cannot be used with ", data.train(0),
                 "; give a job either tables or safetensors files");
}

absl::Status CheckData(const v1::Data& data, bool is_exported) {
  if (data.train().empty()) return Invalid("data.train: is missing; name at least one file");
  if (!is_exported && data.classes() > kMaxClasses) {
    return Invalid("data.classes: is ", data.classes(), ", and the limit is ", kMaxClasses);
  }
  for (const auto* paths : {&data.train(), &data.validation()}) {
    for (const std::string& path : *paths) MUSTER_RETURN_IF_ERROR(CheckFormat(path, data));
  }
  if (!HoldsTensors(data.train(0))) return absl::OkStatus();
  for (const auto& [field, is_set] : {std::pair{"label", !data.label().empty()},
                                      {"exclude", !data.exclude().empty()},
                                      {"categorical", !data.categorical().empty()},
                                      {"csv", is_exported && data.csv().ByteSizeLong() > 0}}) {
    if (!is_set) continue;
    return Invalid("data.", field, ": is for tables, but ", data.train(0), " holds ",
                   is_exported ? "tensors" : "the tensors x and y", "; remove it");
  }
  return absl::OkStatus();
}

// A saved one may have been edited, and the encoders trust its counts.
absl::Status CheckPreprocessing(const Preprocessing& preprocessing, bool is_for_table) {
  int64_t inputs = 0;
  for (const stored::v1::Feature& feature : preprocessing.features()) {
    inputs += feature.has_categorical() ? feature.categorical().categories_size() : 1;
  }
  const bool has_features = inputs > 0;
  const bool has_widths = preprocessing.inputs() != 0;
  const int scales = preprocessing.label().scale_size();
  const bool inputs_agree =
      has_features && has_widths ? inputs == preprocessing.inputs() : !is_for_table;
  const bool outputs_agree = scales == preprocessing.label().mean_size() &&
                             (scales == 0 || !has_widths || scales == preprocessing.outputs());
  if (inputs_agree && outputs_agree) return absl::OkStatus();
  return Invalid("preprocessing.json: its widths disagree with its features or its label; ",
                 "restore the file that the job wrote");
}

absl::StatusOr<std::unique_ptr<DataFiles>> Open(const DataRequest& request, Notices& notices) {
  const bool holds_tensors = HoldsTensors(request.paths[0]);
  if (holds_tensors && request.needs != nullptr) {
    MUSTER_ASSIGN_OR_RETURN(const bool is_stream, HoldsTokenStream(request));
    if (is_stream) return MapTokens(request, notices);
  }
  if (request.preprocessing == nullptr && request.spec->data().has_sequence_length()) {
    return Invalid("data.sequence_length: is for an exported model and a token stream, which is ",
                   "a tensor named tokens with one dimension; remove it");
  }
  if (!holds_tensors) return ReadTables(request, notices);
  return request.needs == nullptr ? MapFlatTensors(request) : MapNamedTensors(request, notices);
}

// Adds the flags and notices to `data`.
absl::StatusOr<std::unique_ptr<Examples>> Encode(const DataFiles& files, const RowList& rows,
                                                 const Preprocessing& preprocessing,
                                                 JobData& data) {
  MUSTER_ASSIGN_OR_RETURN(Encoded encoded, files.Encode(rows, preprocessing, data.notices));
  data.has_ignored_labels |= encoded.has_ignored_labels;
  data.labels_are_tokens |= encoded.labels_are_tokens;
  return std::move(encoded.examples);
}

absl::StatusOr<std::unique_ptr<Examples>> LoadAllRows(const DataRequest& request, JobData& data) {
  MUSTER_ASSIGN_OR_RETURN(const auto files, Open(request, data.notices));
  return Encode(*files, RowList(files->places().rows()), *request.preprocessing, data);
}

std::vector<int64_t> CountPerFile(const RowList& rows, const RowPlaces& places) {
  std::vector<int64_t> counts = places.RowsPerFile();
  int64_t file_end = 0;
  int64_t next = 0;
  for (int64_t& count : counts) {
    file_end += count;
    const int64_t first = next;
    while (next < rows.size() && rows[next] < file_end) ++next;
    count = next - first;
  }
  return counts;
}

absl::StatusOr<JobData> LoadTrainingFiles(const DataRequest& request) {
  JobData data;
  MUSTER_ASSIGN_OR_RETURN(const auto files, Open(request, data.notices));
  MUSTER_ASSIGN_OR_RETURN(const RowSplit split, HoldOut(*request.spec, files->places().rows()));
  MUSTER_ASSIGN_OR_RETURN(data.preprocessing, files->Fit(split.train, data.notices));
  MUSTER_ASSIGN_OR_RETURN(data.train, Encode(*files, split.train, data.preprocessing, data));
  data.rows_per_file = CountPerFile(split.train, files->places());
  data.source_rows = split.train;
  data.crc32c = files->Checksum(*data.train, split.train);
  if (split.held_out.size() > 0) {
    MUSTER_ASSIGN_OR_RETURN(data.validation,
                            Encode(*files, split.held_out, data.preprocessing, data));
  }
  return data;
}

}  // namespace

absl::StatusOr<JobData> LoadJobData(const v1::JobSpec& spec, const ModelNeeds* needs) {
  MUSTER_RETURN_IF_ERROR(CheckData(spec.data(), needs != nullptr));
  DataRequest request{.paths = {spec.data().train().begin(), spec.data().train().end()},
                      .spec = &spec,
                      .needs = needs,
                      .labelled = needs == nullptr || spec.loss() != v1::MODEL};
  MUSTER_ASSIGN_OR_RETURN(JobData data, LoadTrainingFiles(request));
  if (spec.data().validation().empty()) return data;
  request.paths.assign(spec.data().validation().begin(), spec.data().validation().end());
  request.preprocessing = &data.preprocessing;
  MUSTER_ASSIGN_OR_RETURN(data.validation, LoadAllRows(request, data));
  return data;
}

absl::StatusOr<JobData> LoadNewData(const std::string& path, const v1::JobSpec& spec,
                                    const ModelNeeds* needs, const Preprocessing& preprocessing,
                                    bool labelled) {
  // An earlier release saved no spec, but all its tables had a label.
  const bool took_tensors = spec.data().train().empty() ? preprocessing.label().column().empty()
                                                        : HoldsTensors(spec.data().train(0));
  if (HoldsTensors(path) != took_tensors) {
    return Invalid(path, ": the model was trained on ",
                   took_tensors ? "tensors; give it a .safetensors file"
                                : "a table; give it a CSV or Parquet file with the same columns");
  }
  MUSTER_RETURN_IF_ERROR(CheckPreprocessing(preprocessing, !HoldsTensors(path)));
  JobData data;
  MUSTER_ASSIGN_OR_RETURN(data.train,
                          LoadAllRows({.paths = {path},
                                       .spec = &spec,
                                       .needs = needs,
                                       .preprocessing = &preprocessing,
                                       .labelled = labelled && spec.loss() != v1::MODEL},
                                      data));
  return data;
}

}  // namespace muster
