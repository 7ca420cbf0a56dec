#include "worker/data/model_fit.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "common/base/status.h"

namespace muster {
namespace {

using Extents = std::span<const Extent>;
using Shape = ModelFit::Shape;

// "[rows, 3, 2 to 512, any]"
std::string ExtentsText(Extents extents) {
  std::string text = "[rows";
  for (const Extent& extent : extents) {
    if (extent.fixed()) {
      absl::StrAppend(&text, ", ", extent.least);
    } else if (extent.most < std::numeric_limits<int64_t>::max()) {
      absl::StrAppend(&text, ", ", std::max<int64_t>(extent.least, 1), " to ", extent.most);
    } else {
      absl::StrAppend(&text, ", ",
                      extent.least > 1 ? absl::StrCat(extent.least, " or more") : "any");
    }
  }
  return text + "]";
}

bool Fits(const Shape& shape, Extents extents) {
  if (shape.size() != extents.size()) return false;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] < extents[i].least || shape[i] > extents[i].most) return false;
    for (size_t j = 0; j < i && !extents[i].symbol.empty(); ++j) {
      if (extents[j].symbol == extents[i].symbol && shape[j] != shape[i]) return false;
    }
  }
  return true;
}

// `sizes` in order, around the dimensions that must be 1.
std::optional<Shape> WithOnes(const Shape& sizes, Extents extents) {
  Shape shape;
  auto next = sizes.begin();
  for (const Extent& extent : extents) {
    shape.push_back(extent.most == 1 || next == sizes.end() ? 1 : *next++);
  }
  if (next != sizes.end()) return std::nullopt;
  return shape;
}

// A shape of `count` values, if at most one dimension is free.
std::optional<Shape> Unflattened(int64_t count, Extents extents) {
  Shape shape;
  std::optional<size_t> free;
  for (const Extent& extent : extents) {
    if (!extent.fixed() && std::exchange(free, shape.size())) return std::nullopt;
    shape.push_back(extent.fixed() ? extent.least : 1);
    if (shape.back() == 0 || count % shape.back() != 0) return std::nullopt;
    count /= shape.back();
  }
  if (free) shape[*free] = std::exchange(count, 1);
  if (count != 1) return std::nullopt;
  return shape;
}

std::optional<Shape> Reshaped(Shape row, Extents extents) {
  if (Fits(row, extents)) return row;
  std::erase(row, 1);
  std::optional<Shape> shape =
      row.size() > 1 ? WithOnes(row, extents) : Unflattened(row.empty() ? 1 : row[0], extents);
  return shape && Fits(*shape, extents) ? shape : std::nullopt;
}

bool HasChannelsLast(Shape row, Extents extents) {
  if (row.size() < 2) return false;
  std::ranges::rotate(row, row.end() - 1);
  return Fits(row, extents);
}

// With nested braces in place of this, GCC 14 wrongly warns that the shape may be uninitialized.
FieldNeed NeedOf(Field field, ValueRule rule, int64_t classes) {
  return {std::move(field), std::move(rule), classes};
}

}  // namespace

std::vector<Extent> ModelFit::Resolved(Extents extents) const {
  std::vector<Extent> resolved(extents.begin(), extents.end());
  for (Extent& extent : resolved) {
    const auto size = sizes_.find(extent.symbol);
    if (size != sizes_.end()) extent.least = extent.most = size->second;
  }
  return resolved;
}

absl::StatusOr<FieldNeed> ModelFit::Input(const InputNeed& need, const Shape& row) {
  const std::vector<Extent> extents = Resolved(need.shape);
  const std::optional<Shape> shape = Reshaped(row, extents);
  if (!shape) {
    const std::string start =
        absl::StrCat("the model's ", need.name, " takes ", ExtentsText(extents));
    if (Reshaped(row, need.shape)) {
      return Invalid(start, " to match the inputs before it; make them agree");
    }
    return Invalid(start, HasChannelsLast(row, extents)
                              ? "; move the last dimension to just after the rows"
                              : "; change the data, or export the model for this shape");
  }
  for (size_t i = 0; i < extents.size(); ++i) {
    if (!extents[i].symbol.empty()) sizes_[extents[i].symbol] = (*shape)[i];
  }
  return NeedOf({.integer = need.kind != InputKind::kFloating, .shape = *shape},
                InputRule(need, is_table_), need.classes);
}

absl::StatusOr<FieldNeed> ModelFit::Label(const v1::JobSpec& spec, Extents output,
                                          const Shape& row) const {
  const std::vector<Extent> extents = Resolved(output);
  const std::string start = "the model's output is " + ExtentsText(extents);
  if (spec.loss() != v1::CROSS_ENTROPY) {
    const std::optional<Shape> shape = Reshaped(row, extents);
    if (!shape) {
      return Invalid(start,
                     "; give a label for each of its values, or use cross_entropy for classes");
    }
    return NeedOf({.shape = *shape}, LabelRule(spec.loss(), 0, is_table_), /*classes=*/0);
  }
  if (extents.empty()) {
    return Invalid(start, ", without a score for each class; use binary_cross_entropy or mse");
  }
  const Extents before_last = Extents(extents).first(extents.size() - 1);
  const Extents after_first = Extents(extents).subspan(1);
  const bool may_be_first = output.size() > 1 && output.front().fixed();
  const std::optional<Shape> if_last = Reshaped(row, before_last);
  const std::optional<Shape> if_first = may_be_first ? Reshaped(row, after_first) : std::nullopt;
  if (if_last && if_first) {
    return Invalid(start, ", whose classes could then be just after the rows or last; ",
                   "make those sizes differ, or compute the loss in the model with `loss: model`");
  }
  if (if_last) return Classes(spec, extents.back(), *if_last);
  if (if_first) return Classes(spec, extents.front(), *if_first);
  return Invalid(start, "; give cross_entropy the numbers of the classes, as ",
                 ExtentsText(before_last), may_be_first ? " or " + ExtentsText(after_first) : "");
}

absl::StatusOr<FieldNeed> ModelFit::NextTokens(const v1::JobSpec& spec, Extents output,
                                               int64_t length) const {
  const std::vector<Extent> extents = Resolved(output);
  if (extents.size() != 2 || !Fits({length}, Extents(extents).first(1))) {
    return Invalid("the model's output is ", ExtentsText(extents), "; return logits of [rows, ",
                   length, ", vocabulary], or use `loss: model`");
  }
  return Classes(spec, extents.back(), {length});
}

absl::StatusOr<FieldNeed> ModelFit::Classes(const v1::JobSpec& spec, const Extent& classes,
                                            Shape shape) const {
  if (!classes.fixed()) {
    return Invalid("the model's number of classes is not fixed; export it with a static size, ",
                   "or use `loss: model`");
  }
  if (classes.least < 2) {
    return Invalid("the model gives one score, and cross_entropy needs one for each class; ",
                   "use binary_cross_entropy or mse");
  }
  if (spec.data().has_classes() && spec.data().classes() != classes.least) {
    return Invalid("the model has ", classes.least, " classes where data.classes is ",
                   spec.data().classes(), "; remove data.classes");
  }
  return NeedOf({.integer = true, .shape = std::move(shape)}, ClassRule(classes.least, is_table_),
                classes.least);
}

}  // namespace muster
