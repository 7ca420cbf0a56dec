#include "worker/data/tensors/mapped_fields.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "common/base/status.h"
#include "worker/data/checksum.h"

namespace muster {
namespace {

using stored::v1::Preprocessing;

// Doubles that stay in the cache.
constexpr size_t kScaledAtOnce = 8192;

std::vector<int64_t> NumbersOf(const RowList& list, std::span<const int64_t> indexes) {
  std::vector<int64_t> numbers(indexes.size());
  std::ranges::transform(indexes, numbers.begin(), [&](int64_t index) { return list[index]; });
  return numbers;
}

void GatherScaled(const MappedField& source, std::span<const int64_t> rows, float* values) {
  const size_t width = source.tensor.width();
  const size_t most = std::max<size_t>(kScaledAtOnce / width, 1);
  std::vector<double> wide(std::min(most, rows.size()) * width);
  for (size_t first = 0; first < rows.size(); first += most) {
    const size_t count = std::min(most, rows.size() - first);
    source.tensor.Gather(rows.subspan(first, count), wide.data());
    for (const double* next = wide.data(); next < wide.data() + (count * width);) {
      for (const Scaling& scaling : source.scalings) {
        *values++ = static_cast<float>(scaling.Apply(*next++));
      }
    }
  }
}

// A Dataset that reads its rows from mapped files as they are needed.
class MappedDataset final : public Dataset {
 public:
  MappedDataset(std::span<const MappedField> sources, RowList rows)
      : sources_(sources.begin(), sources.end()), rows_(std::move(rows)) {
    fields_.reserve(sources_.size());
    for (const MappedField& source : sources_) fields_.push_back(source.field);
  }

  int64_t rows() const override { return rows_.size(); }
  const std::vector<Field>& fields() const override { return fields_; }

  void Gather(size_t field, std::span<const int64_t> rows, void* values) const override {
    const MappedField& source = sources_[field];
    const std::vector<int64_t> numbers = NumbersOf(rows_, rows);
    if (source.field.integer) {
      source.tensor.Gather(numbers, static_cast<int64_t*>(values));
    } else if (source.scalings.empty()) {
      source.tensor.Gather(numbers, static_cast<float*>(values));
    } else {
      GatherScaled(source, numbers, static_cast<float*>(values));
    }
  }

  // All fields are in the same files.
  absl::Status CheckUnchanged(std::span<const int64_t> rows) const override {
    return sources_.front().tensor.CheckUnchanged(NumbersOf(rows_, rows));
  }

 private:
  std::vector<MappedField> sources_;
  std::vector<Field> fields_;
  RowList rows_;
};

// `index` is row * width + element.
std::string PlaceOf(const MappedField& field, int64_t index, const RowPlaces& places) {
  const int64_t width = field.tensor.width();
  return absl::StrCat(places.Of(index / width), ", element ", index % width, " of ", field.name);
}

absl::StatusOr<std::vector<Moments>> MomentsOf(const MappedField& field, const RowList& rows,
                                               const RowPlaces& places) {
  std::vector<Moments> moments(field.tensor.width());
  MUSTER_RETURN_IF_ERROR(VisitValues(field, rows, places, [&](size_t element, double value) {
    moments[element].Add(value);
    return absl::OkStatus();
  }));
  return moments;
}

absl::Status CheckValues(const MappedField& field, const RowList& rows, const RowPlaces& places,
                         bool& has_ignored_labels) {
  if (!field.scalings.empty()) {
    return VisitValues(field, rows, places, [&](size_t element, double value) {
      if (FitsFloat(field.scalings[element].Apply(value))) return absl::OkStatus();
      return Invalid(value, " is beyond the range of float32 once standardized; replace it");
    });
  }
  return field.tensor.Scan(rows, [&](int64_t start, std::span<const double> values) {
    if (field.rule.ignorable && !has_ignored_labels) {
      has_ignored_labels = std::ranges::count(values, static_cast<double>(kIgnoredLabel)) > 0;
    }
    const size_t bad = field.rule.FirstRefused(values, field.tensor.integral());
    if (bad == values.size()) return absl::OkStatus();
    return At(PlaceOf(field, start + static_cast<int64_t>(bad), places),
              field.rule.Check(values[bad]));
  });
}

}  // namespace

absl::Status AppendFile(const SafetensorsFile& file, std::span<const TensorInfo> tensors,
                        std::span<MappedField> fields, RowPlaces& places) {
  const TensorInfo& first = tensors.front();
  for (size_t i = 0; i < fields.size(); ++i) {
    fields[i].name = tensors[i].name;
    MUSTER_RETURN_IF_ERROR(fields[i].tensor.Append(file, tensors[i]));
    if (tensors[i].shape[0] == first.shape[0]) continue;
    return Invalid(file.path(), ": ", first.name, " has ", first.shape[0], " rows, but ",
                   tensors[i].name, " has ", tensors[i].shape[0], "; give ", tensors[i].name,
                   " one row for each of ", first.name);
  }
  places.StartFile(file.path());
  places.AddRows(first.shape[0]);
  return absl::OkStatus();
}

absl::Status VisitValues(const MappedField& field, const RowList& rows, const RowPlaces& places,
                         absl::FunctionRef<absl::Status(size_t, double)> visit) {
  const int64_t width = field.tensor.width();
  return field.tensor.Scan(rows, [&](int64_t index, std::span<const double> values) {
    int64_t element = index % width;
    for (const double value : values) {
      const absl::Status status =
          FitsFloat(value) ? visit(element, value) : field.rule.Check(value);
      if (!status.ok()) return At(PlaceOf(field, index, places), status);
      ++index;
      if (++element == width) element = 0;
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<Moments>> MeasureFields(const MappedField& input,
                                                   const MappedField* label, const RowList& rows,
                                                   const RowPlaces& places) {
  MUSTER_ASSIGN_OR_RETURN(auto moments, MomentsOf(input, rows, places));
  if (label == nullptr) return moments;
  MUSTER_ASSIGN_OR_RETURN(const auto outputs, MomentsOf(*label, rows, places));
  moments.insert(moments.end(), outputs.begin(), outputs.end());
  return moments;
}

void FitScalings(const MappedField& input, std::span<const Moments> moments,
                 Preprocessing& preprocessing) {
  const std::span<const Moments> inputs = moments.first(input.tensor.width());
  for (size_t i = 0; i < inputs.size(); ++i) {
    stored::v1::Feature& feature = *preprocessing.add_features();
    feature.set_column(absl::StrCat(i));
    feature.mutable_numeric()->set_mean(inputs[i].mean());
    feature.mutable_numeric()->set_scale(inputs[i].Scale());
  }
  for (const Moments& output : moments.subspan(inputs.size())) {
    preprocessing.mutable_label()->add_mean(output.mean());
    preprocessing.mutable_label()->add_scale(output.Scale());
  }
}

std::vector<Scaling> InputScalings(const Preprocessing& preprocessing) {
  std::vector<Scaling> scalings;
  scalings.reserve(preprocessing.features_size());
  for (const stored::v1::Feature& feature : preprocessing.features()) {
    scalings.push_back({.mean = feature.numeric().mean(), .scale = feature.numeric().scale()});
  }
  return scalings;
}

std::vector<Scaling> LabelScalings(const Preprocessing& preprocessing) {
  const stored::v1::Label& label = preprocessing.label();
  std::vector<Scaling> scalings;
  scalings.reserve(label.mean_size());
  for (int i = 0; i < label.mean_size(); ++i) {
    scalings.push_back({.mean = label.mean(i), .scale = label.scale(i)});
  }
  return scalings;
}

absl::Status CheckWidth(const std::string& path, const MappedField& field, int64_t trained_width) {
  if (field.tensor.width() == trained_width) return absl::OkStatus();
  return Invalid(path, ": ", field.name, " has ", field.tensor.width(),
                 " values in a row, but the training data has ", trained_width,
                 "; make them agree");
}

absl::StatusOr<Encoded> EncodeFields(std::span<const MappedField> fields, const RowList& rows,
                                     const RowPlaces& places) {
  Encoded encoded{.examples = std::make_unique<MappedDataset>(fields, rows)};
  const auto check = [&](const MappedField& field, const RowList& some) {
    return CheckValues(field, some, places, encoded.has_ignored_labels);
  };
  // Labels first, since they take the least time.
  const std::span<const MappedField> inputs = fields.first(std::max<size_t>(fields.size() - 1, 1));
  if (fields.size() > 1) MUSTER_RETURN_IF_ERROR(check(fields.back(), rows));
  // One pass checks and sums, since the files may not fit the page cache.
  const auto check_inputs = [&](std::span<const int64_t> block) -> absl::Status {
    const RowList some(std::make_shared<std::vector<int64_t>>(NumbersOf(rows, block)), 0,
                       std::ssize(block));
    for (const MappedField& field : inputs) MUSTER_RETURN_IF_ERROR(check(field, some));
    return absl::OkStatus();
  };
  MUSTER_ASSIGN_OR_RETURN(encoded.crc32c, ChecksumRows(*encoded.examples, check_inputs));
  return encoded;
}

}  // namespace muster
