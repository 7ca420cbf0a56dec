#include "worker/data/table/table_encoder.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include <absl/container/flat_hash_map.h>

#include "common/base/nearest.h"
#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "worker/data/labels.h"
#include "worker/data/scaling.h"
#include "worker/data/table/cell.h"
#include "worker/data/table/declared_categories.h"

namespace muster {
namespace {

using Names = google::protobuf::RepeatedPtrField<std::string>;
using Rows = std::span<const int64_t>;
using stored::v1::Preprocessing;

constexpr int32_t kUnknown = -1;
constexpr int32_t kAmbiguous = -2;

// For each of the column's words, its index in `names`, kUnknown or kAmbiguous. A word may be
// another spelling of a name.
std::vector<int32_t> IndexWords(const Column& column, const Names& names) {
  absl::flat_hash_map<std::string_view, int32_t> known;
  absl::flat_hash_map<std::string, int32_t> loosely;
  for (int32_t i = 0; i < names.size(); ++i) {
    known.emplace(names[i], i);
    if (const auto [entry, is_new] = loosely.emplace(LooseForm(names[i]), i); !is_new) {
      entry->second = kAmbiguous;
    }
  }
  std::vector<int32_t> indexes(column.words.size(), kUnknown);
  for (size_t code = 0; code < indexes.size(); ++code) {
    const std::string& word = column.words[code];
    if (const auto found = known.find(word); found != known.end()) {
      indexes[code] = found->second;
    } else if (const auto near = loosely.find(LooseForm(word)); near != loosely.end()) {
      indexes[code] = near->second;
    }
  }
  return indexes;
}

absl::Status TooFarOut(double value) {
  return Invalid(value, " is beyond the range of float32 once standardized; correct the cell");
}

}  // namespace

// Turns one column into inputs of the model: a number, or a one-hot vector for a category.
class FeatureEncoder {
 public:
  FeatureEncoder(const Column& column, const stored::v1::Feature& feature, const RowPlaces& places)
      : column_(&column),
        feature_(&feature),
        places_(&places),
        indexes_(IndexWords(column, feature.categorical().categories())) {}

  int64_t width() const {
    return column_->is_text() ? feature_->categorical().categories_size() : 1;
  }

  bool has_gaps() const { return gaps_ > 0; }

  // `inputs` holds zeros, and has its rows `stride` apart.
  absl::Status Encode(Rows rows, float* inputs, int64_t stride) {
    if (!column_->is_text()) return EncodeNumbers(rows, inputs, stride);
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      const int32_t code = column_->codes[rows[i]];
      if (code == Column::kBlank || indexes_[code] == kUnknown) {
        NoteGap(rows[i]);
      } else if (indexes_[code] == kAmbiguous) {
        return Invalid(places_->Of(rows[i], column_->name), ": ", Quoted(column_->words[code]),
                       " is nearly two of the trained categories; spell it as one of them");
      } else {
        inputs[(i * stride) + indexes_[code]] = 1;
      }
    }
    return absl::OkStatus();
  }

  void AddNotice(int64_t rows, std::vector<std::string>& notices) const {
    if (gaps_ == 0) return;
    const std::string start = absl::StrCat(
        places_->Of(first_gap_, column_->name), ": ",
        gaps_ == 1 ? "1 cell is" : absl::StrCat(gaps_, " of ", rows, " cells, starting here, are"));
    notices.push_back(column_->is_text()
                          ? start + " blank or in no training category, and encoded as zeros"
                          : absl::StrCat(start, " blank, and filled with the training mean, ",
                                         feature_->numeric().fill()));
  }

 private:
  absl::Status EncodeNumbers(Rows rows, float* inputs, int64_t stride) {
    const stored::v1::Numeric& numeric = feature_->numeric();
    const Scaling scaling{.mean = numeric.mean(),
                          .scale = numeric.has_scale() ? numeric.scale() : 1};
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      double value = column_->numbers[rows[i]];
      if (std::isnan(value)) {
        if (!numeric.has_fill()) {
          return Invalid(places_->Of(rows[i], column_->name),
                         ": is blank, and the sites gave no mean to fill it with; fill it in");
        }
        NoteGap(rows[i]);
        value = numeric.fill();
      }
      const double input = scaling.Apply(value);
      if (!FitsFloat(input)) return At(places_->Of(rows[i], column_->name), TooFarOut(value));
      inputs[i * stride] = static_cast<float>(input);
    }
    return absl::OkStatus();
  }

  void NoteGap(int64_t row) {
    if (gaps_++ == 0) first_gap_ = row;
  }

  const Column* column_;
  const stored::v1::Feature* feature_;
  const RowPlaces* places_;
  std::vector<int32_t> indexes_;
  int64_t gaps_ = 0;
  int64_t first_gap_ = 0;
};

namespace {

absl::Status BlankLabel() { return Invalid("the label is blank; fill it in, or delete the row"); }

absl::StatusOr<float> EncodeClass(const Column& column, int64_t row,
                                  std::span<const int32_t> indexes, const Names& classes,
                                  const v1::Data& data) {
  const int32_t code = column.codes[row];
  if (code == Column::kBlank) return BlankLabel();
  if (indexes[code] >= 0) return static_cast<float>(indexes[code]);
  const std::string& word = column.words[code];
  const std::vector<std::string> known(classes.begin(), classes.end());
  if (DeclaresLabel(data)) return NotDeclared(word, known);
  if (IsMissingMarker(word)) {
    return Invalid("the label ", Quoted(word), " counts as blank; fill it in or delete the row, ",
                   "or list the column in data.categorical if this is the name of a class");
  }
  return Invalid("the label ", Quoted(word), " is in no training row (the nearest is ",
                 Quoted(Nearest(word, known)), "); correct it, or train on rows of this class");
}

absl::StatusOr<float> EncodeNumber(double value, const Preprocessing& preprocessing,
                                   v1::Loss loss) {
  if (std::isnan(value)) return BlankLabel();
  MUSTER_RETURN_IF_ERROR(CheckLabel(value, loss, preprocessing.outputs(), /*is_table=*/true));
  const stored::v1::Label& label = preprocessing.label();
  if (label.mean().empty()) return static_cast<float>(value);
  const double target = Scaling{.mean = label.mean(0), .scale = label.scale(0)}.Apply(value);
  if (!FitsFloat(target)) return TooFarOut(value);
  return static_cast<float>(target);
}

}  // namespace

TableEncoder::TableEncoder(const Table* table, const Preprocessing* preprocessing,
                           const v1::JobSpec* spec)
    : table_(table),
      preprocessing_(preprocessing),
      spec_(spec),
      classes_(IndexWords(table->columns.back(), preprocessing->label().classes())) {
  features_.reserve(preprocessing->features_size());
  for (int i = 0; i < preprocessing->features_size(); ++i) {
    features_.emplace_back(table->columns[i], preprocessing->features(i), table->places);
  }
}

TableEncoder::~TableEncoder() = default;

absl::Status TableEncoder::EncodeInputs(Rows rows, std::vector<float>& inputs) {
  const int64_t width = preprocessing_->inputs();
  inputs.assign(rows.size() * width, 0);
  for (float* next = inputs.data(); FeatureEncoder& feature : features_) {
    MUSTER_RETURN_IF_ERROR(feature.Encode(rows, next, width));
    next += feature.width();
  }
  return absl::OkStatus();
}

absl::Status TableEncoder::EncodeLabels(Rows rows, std::vector<float>& labels) const {
  const Column& column = table_->columns.back();
  const Names& classes = preprocessing_->label().classes();
  labels.clear();
  for (const int64_t row : rows) {
    const absl::StatusOr<float> label =
        column.is_text() ? EncodeClass(column, row, classes_, classes, spec_->data())
                         : EncodeNumber(column.numbers[row], *preprocessing_, spec_->loss());
    if (!label.ok()) return At(table_->places.Of(row, column.name), label.status());
    labels.push_back(*label);
  }
  return absl::OkStatus();
}

void TableEncoder::AddNotices(int64_t rows, std::vector<std::string>& notices) const {
  for (const FeatureEncoder& feature : features_) feature.AddNotice(rows, notices);
}

std::vector<bool> TableEncoder::FindBlanks() const {
  std::vector<bool> found;
  for (size_t i = 0; i < features_.size(); ++i) {
    if (!table_->columns[i].is_text()) found.push_back(features_[i].has_gaps());
  }
  return found;
}

}  // namespace muster
