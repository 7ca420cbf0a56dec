#include "worker/data/loader/job_data.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "common/base/status.h"
#include "common/spec/strategy_kind.h"
#include "common/storage/file_versions.h"
#include "common/storage/in_parallel.h"
#include "worker/data/change_detector.h"
#include "worker/data/data_files.h"
#include "worker/data/data_limits.h"
#include "worker/data/file_format.h"
#include "worker/data/images/image_files.h"
#include "worker/data/loader/file_parts.h"
#include "worker/data/loader/hold_out.h"
#include "worker/data/loader/site_moments.h"
#include "worker/data/table/table_data.h"
#include "worker/data/tensors/parquet_tensors.h"
#include "worker/data/tensors/tensor_data.h"
#include "worker/data/tokens/token_data.h"

namespace muster {
namespace {

using Paths = std::vector<std::string>;
using stored::v1::Preprocessing;

bool HoldsTensors(const std::string& path) { return FormatOf(path) == FileFormat::kSafetensors; }

absl::Status CheckData(const v1::Data& data, const Paths& train, const Paths& validation,
                       bool is_exported) {
  if (train.empty()) return Invalid("data.train: is missing; name at least one file");
  if (!is_exported && data.classes() > kMaxClasses) {
    return Invalid("data.classes: is ", data.classes(), ", and the limit is ", kMaxClasses);
  }
  for (const Paths* paths : {&train, &validation}) {
    for (const std::string& path : *paths) {
      if (HoldsTensors(path) == HoldsTensors(train[0])) continue;
      return Invalid(path, ": cannot be used with ", train[0],
                     "; give a job either tables or safetensors files");
    }
  }
  if (!HoldsTensors(train[0])) return absl::OkStatus();
  for (const auto& [field, is_set] : {std::pair{"label", !data.label().empty()},
                                      {"exclude", !data.exclude().empty()},
                                      {"categorical", !data.categorical().empty()},
                                      {"categories", !data.categories().empty()},
                                      {"csv", is_exported && data.csv().ByteSizeLong() > 0}}) {
    if (!is_set) continue;
    return Invalid("data.", field, ": is for tables, but ", train[0], " holds ",
                   is_exported ? "tensors" : "the tensors x and y", "; remove it");
  }
  return absl::OkStatus();
}

// A saved one may have been edited, and the encoders trust its counts.
absl::Status CheckPreprocessing(const Preprocessing& preprocessing, bool is_for_table) {
  int64_t inputs = 0;
  for (const stored::v1::Feature& feature : preprocessing.features()) {
    inputs +=
        is_for_table && feature.has_categorical() ? feature.categorical().categories_size() : 1;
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

// Only a table's has a label column, a fill, categories, or a feature without a scale.
bool IsForTable(const Preprocessing& preprocessing) {
  return !preprocessing.label().column().empty() ||
         std::ranges::any_of(preprocessing.features(), [](const stored::v1::Feature& feature) {
           return feature.numeric().has_fill() || !feature.numeric().has_scale();
         });
}

absl::StatusOr<std::unique_ptr<DataFiles>> OpenByFormat(const DataRequest& request,
                                                        Notices& notices) {
  if (HoldsImages(request)) return OpenImages(request, notices);
  const bool holds_tensors = HoldsTensors(request.paths[0]);
  if (holds_tensors && request.needs != nullptr) {
    MUSTER_ASSIGN_OR_RETURN(const bool is_stream, HoldsTokenStream(request));
    if (is_stream) return MapTokens(request, notices);
  }
  if (request.preprocessing == nullptr && request.spec->data().has_sequence_length()) {
    return Invalid("data.sequence_length: is for an exported model and a token stream, which is ",
                   "a tensor named tokens with one dimension; remove it");
  }
  // New data is read as the training files were.
  if (request.preprocessing == nullptr || !IsForTable(*request.preprocessing)) {
    MUSTER_ASSIGN_OR_RETURN(const bool has_inputs, HoldsInputColumns(request));
    if (has_inputs) return MapNamedTensors(request, notices);
    if (request.preprocessing != nullptr && !holds_tensors) {
      return Invalid(request.paths[0],
                     ": the model was trained on tensors; give it a .safetensors file",
                     request.needs == nullptr ? "" : ", or Parquet with a column for each input");
    }
  }
  if (!holds_tensors) return ReadTables(request, notices);
  return request.needs == nullptr ? MapFlatTensors(request) : MapNamedTensors(request, notices);
}

// What a file without rows is.
enum class EmptyFile : uint8_t {
  kError,
  kPartition,  // As long as another has rows.
  kAllowed,
};

absl::StatusOr<std::unique_ptr<DataFiles>> Open(const DataRequest& request, EmptyFile empty,
                                                Notices& notices) {
  MUSTER_ASSIGN_OR_RETURN(auto files, OpenByFormat(request, notices));
  if (empty == EmptyFile::kPartition && files->places().rows() == 0) empty = EmptyFile::kError;
  const std::vector<int64_t> counts = files->places().RowsPerFile();
  for (size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] > 0) continue;
    const std::string& path = request.paths[i];
    const bool is_part = FormatOf(path) == FileFormat::kParquet && files->places().rows() > 0;
    if (is_part && empty == EmptyFile::kError) continue;
    const std::string start =
        HoldsImages(request)
            ? path + ": has no images"
            : absl::StrCat(path, ": has ", HoldsTensors(path) ? "tensors" : "column names",
                           " but no rows");
    if (empty == EmptyFile::kError) return Invalid(start, "; add rows, or leave the file out");
    notices.push_back(empty == EmptyFile::kPartition ? start + ", so its partition is empty"
                                                     : start);
  }
  return files;
}

// Adds the flags and notices to `data`.
absl::StatusOr<Encoded> Encode(const DataFiles& files, const RowList& rows,
                               const Preprocessing& preprocessing, JobData& data) {
  MUSTER_ASSIGN_OR_RETURN(Encoded encoded, files.Encode(rows, preprocessing, data.notices));
  data.has_ignored_labels |= encoded.has_ignored_labels;
  data.labels_are_tokens |= encoded.labels_are_tokens;
  data.has_blanks.resize(encoded.has_blanks.size());
  for (size_t index = 0; index < data.has_blanks.size(); ++index) {
    if (encoded.has_blanks[index]) data.has_blanks[index] = true;
  }
  return encoded;
}

absl::StatusOr<Encoded> LoadAllRows(const DataRequest& request, EmptyFile empty, JobData& data) {
  MUSTER_ASSIGN_OR_RETURN(const auto files, Open(request, empty, data.notices));
  return Encode(*files, RowList(files->places().rows()), *request.preprocessing, data);
}

// A change to a file explains any error in reading it.
absl::StatusOr<JobData> UnlessChanged(const Paths& paths,
                                      absl::FunctionRef<absl::StatusOr<JobData>()> load) {
  const FileVersions versions(paths);
  const ChangeDetector::Reading reading;
  absl::StatusOr<JobData> data = load();
  MUSTER_RETURN_IF_ERROR(versions.CheckUnchanged());
  if (data.ok()) data->newest_file = versions.Newest();
  return data;
}

std::vector<int64_t> CountPerFile(const RowList& rows, const RowPlaces& places) {
  std::vector<int64_t> counts = places.RowsPerFile();
  int64_t file_end = 0;
  int64_t next = 0;
  for (int64_t& count : counts) {
    file_end += count;
    const auto later = std::views::iota(next, rows.size());
    const auto is_in_file = [&](int64_t index) { return rows[index] < file_end; };
    count = static_cast<int64_t>(std::ranges::partition_point(later, is_in_file) - later.begin());
    next += count;
  }
  return counts;
}

// Where a job's or a site's rows come from.
struct Sources {
  Paths train;
  Paths validation;
  EmptyFile empty_train = EmptyFile::kError;
  EmptyFile empty_validation = EmptyFile::kError;
  // Only for a site.
  std::span<const Moments> pooled;
  Streaming streaming = Streaming::kLargeSets;
};

absl::StatusOr<JobData> LoadTrainingFiles(const DataRequest& request, const Sources& sources) {
  JobData data;
  MUSTER_ASSIGN_OR_RETURN(const auto files, Open(request, sources.empty_train, data.notices));
  MUSTER_ASSIGN_OR_RETURN(const RowSplit split,
                          HoldOut(*request.spec, files->places().rows(), files->is_large()));
  MUSTER_ASSIGN_OR_RETURN(data.moments, files->Measure(split.train));
  std::vector<Moments> moments = data.moments;
  if (request.spec->data().has_private_()) {
    MUSTER_ASSIGN_OR_RETURN(moments,
                            At(request.paths[0], ChooseMoments(data.moments, sources.pooled)));
  }
  MUSTER_ASSIGN_OR_RETURN(data.preprocessing, files->Fit(split.train, moments, data.notices));
  data.preprocessing.set_format_version(1);
  MUSTER_ASSIGN_OR_RETURN(Encoded train, Encode(*files, split.train, data.preprocessing, data));
  data.train = std::move(train.examples);
  data.crc32c = train.crc32c;
  data.block_rows = train.block_rows;
  data.rows_per_file = CountPerFile(split.train, files->places());
  data.source_rows = split.train;
  if (split.held_out.size() > 0) {
    MUSTER_ASSIGN_OR_RETURN(Encoded held_out,
                            Encode(*files, split.held_out, data.preprocessing, data));
    data.validation = std::move(held_out.examples);
    data.validation_crc32c = held_out.crc32c;
  }
  return data;
}

absl::StatusOr<JobData> ReadSources(const v1::JobSpec& spec, const ModelNeeds* needs,
                                    const Sources& sources) {
  MUSTER_RETURN_IF_ERROR(
      CheckData(spec.data(), sources.train, sources.validation, needs != nullptr));
  DataRequest request{.paths = sources.train,
                      .spec = &spec,
                      .needs = needs,
                      .labelled = needs == nullptr || spec.loss() != v1::MODEL,
                      .streaming = sources.streaming};
  MUSTER_ASSIGN_OR_RETURN(JobData data, LoadTrainingFiles(request, sources));
  if (sources.validation.empty()) return data;
  request.paths = sources.validation;
  request.preprocessing = &data.preprocessing;
  MUSTER_ASSIGN_OR_RETURN(Encoded rows, LoadAllRows(request, sources.empty_validation, data));
  if (rows.examples->rows() > 0) data.validation = std::move(rows.examples);
  data.validation_crc32c = rows.crc32c;
  return data;
}

// Replaces each of `paths` with its parts, and returns how many each had.
absl::StatusOr<std::vector<int64_t>> ExpandToParts(Paths& paths) {
  std::vector<Paths> expanded(paths.size());
  MUSTER_RETURN_IF_ERROR(InParallel(paths.size(), [&](size_t index) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(expanded[index], PartsOf(paths[index]));
    return absl::OkStatus();
  }));
  paths.clear();
  std::vector<int64_t> counts;
  for (const Paths& parts : expanded) {
    paths.insert(paths.end(), parts.begin(), parts.end());
    counts.push_back(std::ssize(parts));
  }
  return counts;
}

absl::StatusOr<JobData> LoadSources(const v1::JobSpec& spec, const ModelNeeds* needs,
                                    Sources sources) {
  const Paths named = sources.train;
  MUSTER_ASSIGN_OR_RETURN(const std::vector<int64_t> parts, ExpandToParts(sources.train));
  MUSTER_RETURN_IF_ERROR(ExpandToParts(sources.validation).status());
  Paths paths = sources.train;
  paths.insert(paths.end(), sources.validation.begin(), sources.validation.end());
  MUSTER_ASSIGN_OR_RETURN(JobData data,
                          UnlessChanged(paths, [&] { return ReadSources(spec, needs, sources); }));
  const std::vector<int64_t> rows_per_part = std::exchange(data.rows_per_file, {});
  auto next = rows_per_part.begin();
  for (size_t file = 0; file < named.size(); next += parts[file++]) {
    data.rows_per_file.push_back(std::reduce(next, next + parts[file]));
    if (data.rows_per_file.back() == 0 && spec.data().partition_by_file() && !Averages(spec) &&
        !spec.data().has_validation_fraction()) {
      return Invalid(named[file], ": has no rows for its partition; leave it out");
    }
  }
  return data;
}

// A mix is one data set, in which each source has a range of rows.
Paths TrainingPaths(const v1::Data& data) {
  Paths paths(data.train().begin(), data.train().end());
  for (const v1::Data::Source& source : data.mix()) {
    paths.insert(paths.end(), source.train().begin(), source.train().end());
  }
  return paths;
}

// Even a source of weight 0 needs rows, since its weight may be raised.
absl::Status CheckSourcesHaveRows(const v1::Data& data, const std::vector<int64_t>& rows_per_file) {
  auto file = rows_per_file.begin();
  for (int index = 0; index < data.mix_size(); file += data.mix(index++).train_size()) {
    const int64_t rows = std::reduce(file, file + data.mix(index).train_size());
    if (rows >= std::max(data.partitions(), 1)) continue;
    if (rows == 0) return Invalid("data.mix.", index, ": has no training rows; leave it out");
    return Invalid("data.mix.", index, ": has fewer training rows, ", rows, ", than the ",
                   data.partitions(), " partitions that draw from it; lower data.partitions");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<JobData> LoadJobData(const v1::JobSpec& spec, const ModelNeeds* needs,
                                    Streaming streaming) {
  const v1::Data& data = spec.data();
  Sources sources{.train = TrainingPaths(data),
                  .validation = {data.validation().begin(), data.validation().end()},
                  .streaming = streaming};
  if (Averages(spec) && data.partition_by_file()) sources.empty_train = EmptyFile::kPartition;
  MUSTER_ASSIGN_OR_RETURN(JobData loaded, LoadSources(spec, needs, sources));
  MUSTER_RETURN_IF_ERROR(CheckSourcesHaveRows(data, loaded.rows_per_file));
  return loaded;
}

absl::StatusOr<std::vector<std::string>> ListImageClasses(const v1::JobSpec& spec) {
  Paths paths = TrainingPaths(spec.data());
  MUSTER_RETURN_IF_ERROR(ExpandToParts(paths).status());
  if (paths.empty()) return Invalid("data.train: is missing; name a folder of class folders");
  return NameImageClasses({.paths = paths, .spec = &spec});
}

absl::StatusOr<JobData> LoadSiteData(const v1::JobSpec& spec, const ModelNeeds* needs,
                                     const SiteFiles& files, std::span<const Moments> pooled) {
  const v1::Data& data = spec.data();
  Sources sources{.train = {files.train},
                  .validation = {data.validation().begin(), data.validation().end()},
                  .empty_train = EmptyFile::kAllowed,
                  .pooled = pooled};
  if (!files.validation.empty()) {
    sources.validation = {files.validation};
    sources.empty_validation = EmptyFile::kAllowed;
  }
  return LoadSources(spec, needs, sources);
}

absl::StatusOr<JobData> LoadNewData(const std::string& path, const v1::JobSpec& spec,
                                    const ModelNeeds* needs, const Preprocessing& preprocessing,
                                    bool labelled) {
  MUSTER_ASSIGN_OR_RETURN(const Paths parts, PartsOf(path));
  if (IsForTable(preprocessing) && HoldsTensors(parts[0])) {
    return Invalid(path,
                   ": the model was trained on a table; give it a CSV or Parquet file with "
                   "the same columns");
  }
  MUSTER_RETURN_IF_ERROR(CheckPreprocessing(preprocessing, IsForTable(preprocessing)));
  const DataRequest request{.paths = parts,
                            .spec = &spec,
                            .needs = needs,
                            .preprocessing = &preprocessing,
                            .labelled = labelled && spec.loss() != v1::MODEL,
                            .predicts = !labelled};
  return UnlessChanged(request.paths, [&]() -> absl::StatusOr<JobData> {
    JobData data;
    MUSTER_ASSIGN_OR_RETURN(Encoded rows, LoadAllRows(request, EmptyFile::kError, data));
    data.train = std::move(rows.examples);
    return data;
  });
}

}  // namespace muster
