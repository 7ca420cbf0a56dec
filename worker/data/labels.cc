#include "worker/data/labels.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "common/base/status.h"
#include "worker/data/data_limits.h"

namespace muster {

std::string_view HowToRenumber(bool is_table) {
  return is_table ? "for labels such as 10/20/30 or -1/1, list the column in data.categorical"
                  : "number the classes from 0";
}

std::string LabelText(double label) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), label).ptr};
}

absl::Status CheckLabel(double label, v1::Loss loss, int64_t classes, bool is_table) {
  if (loss == v1::BINARY_CROSS_ENTROPY && (label < 0 || label > 1)) {
    return Invalid("the label ", LabelText(label),
                   " is outside [0, 1], which binary_cross_entropy needs; ",
                   HowToRenumber(is_table));
  }
  if (loss != v1::CROSS_ENTROPY) return absl::OkStatus();
  if (label != std::floor(label)) {
    return Invalid("the label ", LabelText(label),
                   " is not a whole number, which cross_entropy needs; correct it, or use the loss "
                   "mse to predict a quantity");
  }
  if (label >= 0 && label < static_cast<double>(classes)) return absl::OkStatus();
  const bool can_grow = label >= 0 && label < kMaxClasses;
  return Invalid("the label ", LabelText(label), " is out of range: ",
                 classes == kMaxClasses ? "classes can go from 0 to " : "the classes are 0 to ",
                 classes - 1, "; correct it", can_grow ? " or raise data.classes" : "", "; ",
                 HowToRenumber(is_table));
}

absl::Status ClassCounter::Add(double label) {
  MUSTER_RETURN_IF_ERROR(
      CheckLabel(label, v1::CROSS_ENTROPY, stated_ > 0 ? stated_ : kMaxClasses, is_table_));
  const auto index = static_cast<size_t>(label);
  if (index >= seen_.size()) seen_.resize(index + 1);
  seen_[index] = true;
  return absl::OkStatus();
}

int32_t ClassCounter::Count(std::vector<std::string>& notices) const {
  if (stated_ > 0) return stated_;
  if (const auto unseen = std::ranges::count(seen_, false); unseen > 0) {
    notices.push_back(absl::StrCat("the largest label makes ", seen_.size(), " classes, of which ",
                                   unseen, unseen == 1 ? " has" : " have", " no training row; ",
                                   HowToRenumber(is_table_)));
  }
  return static_cast<int32_t>(seen_.size());
}

}  // namespace muster
