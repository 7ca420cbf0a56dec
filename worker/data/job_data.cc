#include "worker/data/job_data.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include <absl/crc/crc32c.h>

#include "common/status.h"
#include "worker/data/data_limits.h"
#include "worker/data/file_format.h"
#include "worker/data/hold_out.h"
#include "worker/data/table_data.h"
#include "worker/data/tensor_data.h"

namespace muster {
namespace {

bool HoldsTensors(const std::string& path) { return FormatOf(path) == FileFormat::kSafetensors; }

absl::Status CheckData(const v1::Data& data) {
  if (data.train().empty()) return Invalid("data.train: is missing; name at least one file");
  if (data.classes() > kMaxClasses) {
    return Invalid("data.classes: is ", data.classes(), ", and the limit is ", kMaxClasses);
  }
  for (const auto* paths : {&data.train(), &data.validation()}) {
    for (const std::string& path : *paths) {
      if (HoldsTensors(path) == HoldsTensors(data.train(0))) continue;
      return Invalid(path, ": cannot be used with ", data.train(0),
                     "; give a job either tables or safetensors files");
    }
  }
  return absl::OkStatus();
}

std::vector<int64_t> CountPerFile(std::span<const int64_t> rows, const RowPlaces& places) {
  std::vector<int64_t> counts = places.RowsPerFile();
  int64_t file_end = 0;
  for (int64_t& count : counts) {
    file_end += count;
    count = std::ranges::lower_bound(rows, file_end) - rows.begin();
    rows = rows.subspan(count);
  }
  return counts;
}

template <typename T>
absl::crc32c_t Extend(absl::crc32c_t crc, std::span<T> values) {
  return absl::ExtendCrc32c(crc,
                            {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

// Of each row's inputs and then its label. Checkpoints hold it, so it must not change.
uint32_t Checksum(const Dataset& dataset, const stored::v1::Preprocessing& preprocessing,
                  v1::Loss loss) {
  std::vector<float> inputs(preprocessing.inputs());
  std::vector<float> targets(preprocessing.outputs());
  absl::crc32c_t crc{0};
  for (int64_t row = 0; row < dataset.rows(); ++row) {
    dataset.GatherInputs({&row, 1}, inputs.data());
    crc = Extend(crc, std::span(inputs));
    if (loss == v1::CROSS_ENTROPY) {
      int64_t label = 0;
      dataset.GatherClasses({&row, 1}, &label);
      crc = Extend(crc, std::span(&label, 1));
    } else {
      dataset.GatherTargets({&row, 1}, targets.data());
      crc = Extend(crc, std::span(targets));
    }
  }
  return static_cast<uint32_t>(crc);
}

class FlatExamples final : public Examples {
 public:
  FlatExamples(std::unique_ptr<Dataset> dataset, const stored::v1::Preprocessing& preprocessing,
               v1::Loss loss)
      : dataset_(std::move(dataset)),
        fields_{{.shape = {preprocessing.inputs()}},
                loss == v1::CROSS_ENTROPY ? Field{.integer = true}
                                          : Field{.shape = {preprocessing.outputs()}}} {}

  int64_t rows() const override { return dataset_->rows(); }
  const std::vector<Field>& fields() const override { return fields_; }
  void Gather(size_t field, std::span<const int64_t> rows, void* values) const override {
    if (field == 0) return dataset_->GatherInputs(rows, static_cast<float*>(values));
    if (fields_[1].integer) return dataset_->GatherClasses(rows, static_cast<int64_t*>(values));
    dataset_->GatherTargets(rows, static_cast<float*>(values));
  }

 private:
  std::unique_ptr<Dataset> dataset_;
  std::vector<Field> fields_;
};

absl::StatusOr<JobData> LoadTrainingFiles(const v1::JobSpec& spec) {
  JobData data;
  MUSTER_ASSIGN_OR_RETURN(const auto files, HoldsTensors(spec.data().train(0))
                                                ? MapTrainingTensors(spec)
                                                : ReadTrainingTables(spec, data.notices));
  MUSTER_ASSIGN_OR_RETURN(RowSplit split, HoldOut(spec, files->places().rows()));
  MUSTER_ASSIGN_OR_RETURN(data.preprocessing, files->Fit(split.train, data.notices));
  MUSTER_ASSIGN_OR_RETURN(auto train, files->Encode(split.train, data.preprocessing, data.notices));
  data.rows_per_file = CountPerFile(split.train, files->places());
  data.crc32c = Checksum(*train, data.preprocessing, spec.loss());
  data.train = std::make_unique<FlatExamples>(std::move(train), data.preprocessing, spec.loss());
  if (!split.held_out.empty()) {
    MUSTER_ASSIGN_OR_RETURN(auto validation,
                            files->Encode(split.held_out, data.preprocessing, data.notices));
    data.validation =
        std::make_unique<FlatExamples>(std::move(validation), data.preprocessing, spec.loss());
    data.source_rows =
        RowList(std::make_shared<std::vector<int64_t>>(split.train), 0, std::ssize(split.train));
  }
  return data;
}

}  // namespace

absl::StatusOr<JobData> LoadJobData(const v1::JobSpec& spec, const ModelNeeds* /*needs*/) {
  MUSTER_RETURN_IF_ERROR(CheckData(spec.data()));
  MUSTER_ASSIGN_OR_RETURN(JobData data, LoadTrainingFiles(spec));
  const std::vector<std::string> paths(spec.data().validation().begin(),
                                       spec.data().validation().end());
  if (paths.empty()) return data;
  MUSTER_ASSIGN_OR_RETURN(auto validation,
                          HoldsTensors(paths.front())
                              ? LoadTensors(paths, spec.loss(), data.preprocessing)
                              : LoadTables(paths, spec, data.preprocessing, data.notices));
  data.validation =
      std::make_unique<FlatExamples>(std::move(validation), data.preprocessing, spec.loss());
  return data;
}

absl::StatusOr<JobData> LoadNewData(const std::string& path, const v1::JobSpec&, const ModelNeeds*,
                                    const stored::v1::Preprocessing&, bool) {
  return absl::UnimplementedError(path);
}

}  // namespace muster
