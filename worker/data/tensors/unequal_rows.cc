#include "worker/data/tensors/unequal_rows.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include <absl/crc/crc32c.h>

#include "common/base/status.h"
#include "worker/data/checksum.h"
#include "worker/data/file_format.h"
#include "worker/data/model_fit.h"
#include "worker/data/tensors/input_tensors.h"
#include "worker/data/tensors/unequal_field.h"
#include "worker/data/tensors/unused_tensors.h"

namespace muster {
namespace {

// What the data sets that are made from one list of files share.
struct UnequalFields {
  // A mask or positions that the files lack are made from the lengths of the first input's rows.
  const UnequalField& LengthsOf(size_t field) const { return stored[made[field] ? first : field]; }

  std::vector<UnequalField> stored;
  std::vector<bool> made;
  size_t first = 0;
  std::vector<Field> fields;
};

// A Dataset of rows that differ in length, which it reads from mapped files as they are needed.
class UnequalDataset final : public Dataset {
 public:
  UnequalDataset(std::shared_ptr<const UnequalFields> all, RowList rows)
      : all_(std::move(all)), rows_(std::move(rows)) {}

  int64_t rows() const override { return rows_.size(); }
  const std::vector<Field>& fields() const override { return all_->fields; }
  int64_t Length(size_t field, int64_t row) const override {
    return all_->LengthsOf(field).Length(rows_[row]);
  }

  void Gather(size_t field, std::span<const int64_t> rows, void* values) const override {
    if (fields()[field].integer) {
      Fill(field, rows, static_cast<int64_t*>(values));
    } else {
      Fill(field, rows, static_cast<float*>(values));
    }
  }

  // All fields are in the same files.
  absl::Status CheckUnchanged(std::span<const int64_t> rows) const override {
    const UnequalField& first = all_->stored[all_->first];
    std::vector<int64_t> items(rows.size());
    std::ranges::transform(rows, items.begin(),
                           [&](int64_t row) { return first.FirstItem(rows_[row]); });
    return first.items().CheckUnchanged(items);
  }

  // Covers each stored field of each row in turn: its length, its padding and its values.
  uint32_t Checksum() const {
    absl::crc32c_t crc{0};
    std::vector<char> bytes;
    for (int64_t row = 0; row < rows(); ++row) {
      for (size_t index = 0; index < fields().size(); ++index) {
        if (all_->made[index]) continue;
        const Field& field = fields()[index];
        const int64_t length = Length(index, row);
        bytes.resize(length * all_->stored[index].items().width() *
                     (field.integer ? sizeof(int64_t) : sizeof(float)));
        Gather(index, {&row, 1}, bytes.data());
        const std::vector head = {static_cast<double>(length),
                                  field.padding.value_or(Padding()).value};
        crc = absl::ExtendCrc32c(absl::ExtendCrc32c(crc, BytesOf(head)), BytesOf(bytes));
      }
    }
    return static_cast<uint32_t>(crc);
  }

 private:
  template <typename Value>
  void Fill(size_t field, std::span<const int64_t> rows, Value* values) const {
    const UnequalField& source = all_->LengthsOf(field);
    const int64_t width = all_->made[field] ? 1 : source.items().width();
    for (const int64_t row : rows) {
      const std::span part(values, Length(field, row) * width);
      values += part.size();
      if (!all_->made[field]) {
        source.items().Read(source.FirstItem(rows_[row]), part);
      } else if (fields()[field].padding.value_or(Padding()).counts) {
        std::iota(part.begin(), part.end(), 0);
      } else {
        std::ranges::fill(part, 1);
      }
    }
  }

  std::shared_ptr<const UnequalFields> all_;
  RowList rows_;
};

// The DataFiles for files whose rows differ in length.
class UnequalFiles final : public DataFiles {
 public:
  explicit UnequalFiles(const DataRequest& request) : request_(request) {
    const size_t count = inputs().size() + (request.labelled ? 1 : 0);
    for (size_t field = 0; field < count; ++field) {
      all_->stored.emplace_back(LengthMayVary(*request.needs, field));
    }
  }

  absl::Status Append(const SafetensorsFile& file, Notices& notices) {
    places_.StartFile(file.path());
    if (FormatOf(file.path()) == FileFormat::kParquet && file.tensors().empty()) {
      return absl::OkStatus();
    }
    if (all_->made.empty()) FindMadeFields(file);
    std::vector<std::string> used = {"y"};
    for (size_t index = 0; index < all_->stored.size(); ++index) {
      absl::StatusOr<TensorInfo> tensor = FindField(file, request_, index);
      if (all_->made[index] && !tensor.ok()) continue;
      if (all_->made[index]) {
        return Invalid(file.path(), ": has ", tensor->name,
                       ", which an earlier file lacks; give it to all files or to none");
      }
      MUSTER_RETURN_IF_ERROR(tensor.status());
      MUSTER_RETURN_IF_ERROR(all_->stored[index].Append(file, *tensor));
      used.insert(used.end(), {tensor->name, absl::StrCat(tensor->name, kLengthsSuffix)});
    }
    if (places_.rows() == 0) NoteUnusedTensors(file, used, notices);
    const UnequalField& first = all_->stored[all_->first];
    for (size_t index = 0; index < all_->stored.size(); ++index) {
      const UnequalField& field = all_->LengthsOf(index);
      if (field.rows() == first.rows()) continue;
      return Invalid(file.path(), ": ", first.name(), " has ", first.rows() - places_.rows(),
                     " rows, but ", field.name(), " has ", field.rows() - places_.rows(), "; give ",
                     field.name(), " one row for each of ", first.name());
    }
    places_.AddRows(first.rows() - places_.rows());
    return absl::OkStatus();
  }

  // Fits the rows to the model, and checks every value.
  absl::Status Finish() {
    if (places_.rows() == 0) return absl::OkStatus();
    ModelFit fit(/*is_table=*/false);
    MUSTER_RETURN_IF_ERROR(CheckTiedLengths());
    for (size_t index = 0; index < all_->stored.size(); ++index) {
      MUSTER_ASSIGN_OR_RETURN(FieldNeed need, FitField(index, fit));
      if (all_->LengthsOf(index).varies()) {
        MUSTER_ASSIGN_OR_RETURN(need.field.padding, PaddingOf(index, need));
        labels_are_tokens_ |= need.classes != 0;
        has_ignored_labels_ |= need.classes != 0;
      }
      if (!all_->made[index]) MUSTER_RETURN_IF_ERROR(CheckItems(all_->stored[index], need.rule));
      all_->fields.push_back(std::move(need.field));
    }
    return absl::OkStatus();
  }

  const RowPlaces& places() const override { return places_; }

  absl::StatusOr<std::vector<Moments>> Measure(const RowList& /*rows*/) const override {
    if (!request_.spec->data().standardize()) return std::vector<Moments>();
    return Invalid("data.standardize: is for rows of one length; scale the data before saving it");
  }

  absl::StatusOr<stored::v1::Preprocessing> Fit(const RowList& /*rows*/,
                                                std::span<const Moments> /*moments*/,
                                                Notices& /*notices*/) const override {
    stored::v1::Preprocessing result = ClassNamesOf(*request_.spec);
    result.set_unequal_rows(true);
    return result;
  }

  absl::StatusOr<Encoded> Encode(const RowList& rows,
                                 const stored::v1::Preprocessing& preprocessing,
                                 Notices& /*notices*/) const override {
    if (!preprocessing.features().empty()) {
      return Invalid(places_.first_path(), ": has rows of unequal length, but the training rows ",
                     "were standardized at one length; give it that length");
    }
    auto dataset = std::make_unique<UnequalDataset>(all_, rows);
    const uint32_t crc32c = dataset->Checksum();
    return Encoded{.examples = std::move(dataset),
                   .crc32c = crc32c,
                   .has_ignored_labels = has_ignored_labels_,
                   .labels_are_tokens = labels_are_tokens_};
  }

 private:
  const std::vector<InputNeed>& inputs() const { return request_.needs->inputs; }

  void FindMadeFields(const SafetensorsFile& file) {
    std::vector<bool>& made = all_->made;
    made.resize(all_->stored.size());
    for (size_t index = 0; index < inputs().size(); ++index) {
      if (!all_->stored[index].varies() || FollowsFromLengths(inputs()[index])) continue;
      all_->first = index;
      for (size_t other = 0; other < inputs().size(); ++other) {
        made[other] = FollowsFromLengths(inputs()[other]) && !file.Find(inputs()[other].name).ok();
      }
      return;
    }
  }

  // The model's size for the first dimension of a field whose length varies.
  const Extent& LengthExtent(size_t index) const {
    if (index < inputs().size()) return inputs()[index].shape.front();
    return *std::ranges::find_if_not(request_.needs->output, &Extent::fixed);
  }

  absl::Status CheckTiedLengths() const {
    std::map<std::string, const UnequalField*> by_symbol;
    for (size_t index = 0; index < all_->stored.size(); ++index) {
      const UnequalField& field = all_->LengthsOf(index);
      if (!field.varies() || LengthExtent(index).symbol.empty()) continue;
      const UnequalField& other =
          *by_symbol.try_emplace(LengthExtent(index).symbol, &field).first->second;
      for (int64_t row = 0; row < field.rows(); ++row) {
        if (field.Length(row) == other.Length(row)) continue;
        return Invalid(places_.Of(row), ": ", field.name(), " has the length ", field.Length(row),
                       ", but ", other.name(), " has ", other.Length(row),
                       ", and the model takes them equally long");
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<FieldNeed> FitField(size_t index, ModelFit& fit) const {
    const UnequalField& source = all_->LengthsOf(index);
    ModelFit::Shape row = all_->made[index] ? ModelFit::Shape() : source.item_shape();
    const int64_t longest = source.Length(source.longest_row());
    if (source.varies()) row.insert(row.begin(), std::max(longest, LengthExtent(index).least));
    absl::StatusOr<FieldNeed> need = index < inputs().size()
                                         ? fit.Input(inputs()[index], row)
                                         : fit.Label(*request_.spec, request_.needs->output, row);
    const std::string start = absl::StrCat(places_.Of(source.longest_row()), ": ", source.name(),
                                           " has the shape ", ShapeText(row), ", but ");
    if (!need.ok()) return Invalid(start, need.status().message());
    if (!source.varies() || need->field.shape.front() == row.front()) return need;
    return Invalid(start, "the model takes it as ", ShapeText(need->field.shape),
                   "; save each row in that shape, with its length first");
  }

  absl::StatusOr<Padding> PaddingOf(size_t index, const FieldNeed& need) const {
    Padding padding{.least = std::max<int64_t>(LengthExtent(index).least, 1)};
    const UnequalField& source = all_->stored[index];
    if (index == inputs().size()) {
      if (need.classes == 0) {
        return Invalid(places_.first_path(), ": y has rows of unequal length, whose padding only ",
                       "cross_entropy can pass over; compute the loss in the model, with a mask");
      }
      padding.value = kIgnoredLabel;
    } else if (const InputNeed& input = inputs()[index]; input.ignore_index) {
      padding.value = static_cast<double>(*input.ignore_index);
    } else if (input.name == "labels" && input.kind == InputKind::kInteger && input.entries == 0) {
      padding.value = kIgnoredLabel;
    } else {
      padding.counts = all_->made[index] && input.name == "position_ids";
    }
    padding.value = source.padding().value_or(padding.value);
    MUSTER_RETURN_IF_ERROR(
        At(absl::StrCat(places_.first_path(), ": the padding of ", source.name()),
           need.rule.Check(padding.value)));
    return padding;
  }

  absl::Status CheckItems(const UnequalField& field, const ValueRule& rule) {
    const TensorRows& items = field.items();
    return items.Scan(RowList(items.rows()), [&](int64_t start, std::span<const double> values) {
      has_ignored_labels_ |=
          rule.ignorable && std::ranges::count(values, static_cast<double>(kIgnoredLabel)) > 0;
      const size_t bad = rule.FirstRefused(values, items.integral());
      if (bad == values.size()) return absl::OkStatus();
      const int64_t index = start + static_cast<int64_t>(bad);
      const int64_t row = field.RowOfItem(index / items.width());
      return At(absl::StrCat(places_.Of(row), ", element ",
                             index - (field.FirstItem(row) * items.width()), " of ", field.name()),
                rule.Check(values[bad]));
    });
  }

  DataRequest request_;
  std::shared_ptr<UnequalFields> all_ = std::make_shared<UnequalFields>();
  RowPlaces places_;
  bool has_ignored_labels_ = false;
  bool labels_are_tokens_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DataFiles>> MapUnequalRows(const DataRequest& request,
                                                          const SafetensorsFile& mapped,
                                                          Notices& notices) {
  auto files = std::make_unique<UnequalFiles>(request);
  for (const std::string& path : request.paths) {
    Notices told_already;
    MUSTER_ASSIGN_OR_RETURN(
        const SafetensorsFile file,
        path == mapped.path() ? mapped : MapInputs(path, request, told_already));
    MUSTER_RETURN_IF_ERROR(files->Append(file, notices));
  }
  MUSTER_RETURN_IF_ERROR(files->Finish());
  return files;
}

}  // namespace muster
