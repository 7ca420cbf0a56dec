#include "worker/data/images/image_labels.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "worker/data/data_limits.h"
#include "worker/data/table/cell.h"

namespace muster {
namespace {

constexpr size_t kMaxClassesNamed = 10;

std::optional<double> NumberInLabel(std::string_view label, const v1::Data& data) {
  if (const std::optional<bool> truth = ParseBoolean(label)) return *truth ? 1 : 0;
  return ParseNumber(label, data.csv().decimal() == "," ? ',' : '.');
}

std::string PlaceOfLabel(const ImageList& list, size_t label) {
  const auto first = std::ranges::find(list.images, label, &ListedImage::label);
  return first == list.images.end() ? list.sources.front().path : list.PlaceOf(*first);
}

absl::Status CheckClassNames(const ImageList& list) {
  absl::flat_hash_map<std::string, size_t> spellings;
  for (size_t index = 0; index < list.labels.size(); ++index) {
    const std::string& label = list.labels[index];
    if (!list.labels_are_names && IsMissingMarker(label)) {
      return Invalid(PlaceOfLabel(list, index), ": the label ", Quoted(label), " counts as blank; ",
                     "correct it, or list the classes in data.categories");
    }
    const auto [first, is_new] = spellings.try_emplace(LooseForm(label), index);
    if (is_new) continue;
    return Invalid(PlaceOfLabel(list, index), ": the class ", Quoted(label), " is nearly ",
                   Quoted(list.labels[first->second]),
                   "; spell them alike, or list the classes in data.categories");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> FindImageClasses(const ImageList& list,
                                                          const v1::JobSpec& spec) {
  const v1::Data& data = spec.data();
  std::vector<std::string> classes;
  if (spec.loss() == v1::MSE) return classes;
  if (!data.categories().empty()) {
    classes.assign(data.categories(0).values().begin(), data.categories(0).values().end());
    return classes;
  }
  const auto is_number = [&](const std::string& it) { return NumberInLabel(it, data).has_value(); };
  const auto numbers = std::ranges::count_if(list.labels, is_number);
  const bool are_names = list.labels_are_names || !list.stated_classes.empty();
  if (!are_names && numbers == std::ssize(list.labels)) return classes;
  if (!list.stated_classes.empty()) {
    std::set<std::string> seen;
    for (const std::string& name : list.stated_classes) {
      if (seen.insert(ComposedForm(name)).second) continue;
      return Invalid(list.sources.front().path, ": names two classes ", Quoted(name),
                     "; rename one");
    }
    return list.stated_classes;
  }
  if (!are_names) {
    if (2 * numbers > std::ssize(list.labels)) {
      const auto word = std::ranges::find_if_not(list.labels, is_number);
      return Invalid(PlaceOfLabel(list, word - list.labels.begin()), ": the label ", Quoted(*word),
                     " is not a number, as most are; correct it, or list all in data.categories");
    }
  }
  MUSTER_RETURN_IF_ERROR(CheckClassNames(list));
  if (list.labels.size() == 1) {
    return Invalid(list.sources.front().path, ": has only the class ", Quoted(list.labels.front()),
                   "; if that is a folder of class folders, name it instead");
  }
  if (list.labels.size() < 2 || std::ssize(list.labels) > kMaxClasses) {
    return Invalid(list.sources.front().path, ": has ", list.labels.size(),
                   " classes, and a classifier needs from 2 to ", kMaxClasses);
  }
  classes = list.labels;
  std::ranges::sort(classes);
  return classes;
}

absl::StatusOr<std::vector<double>> ReadImageLabels(const ImageList& list, const v1::Data& data,
                                                    const stored::v1::Label& trained,
                                                    const ValueRule& rule) {
  // macOS decomposes the accents in a folder's name.
  absl::flat_hash_map<std::string, int> numbers;
  for (int number = 0; const std::string& name : trained.classes()) {
    numbers.emplace(ComposedForm(name), number++);
  }
  std::vector<double> values;
  std::vector<std::string> unknown;
  std::string first_place;
  for (const std::string& label : list.labels) {
    std::optional<double> value;
    if (numbers.empty()) {
      value = NumberInLabel(label, data);
      const absl::Status fits =
          value ? rule.Check(*value) : Invalid("the label ", Quoted(label), " is not a number");
      if (!fits.ok()) return At(PlaceOfLabel(list, values.size()), fits);
    } else if (const auto found = numbers.find(ComposedForm(label)); found != numbers.end()) {
      value = found->second;
    } else {
      if (unknown.empty()) first_place = PlaceOfLabel(list, values.size());
      unknown.push_back(Quoted(label));
    }
    values.push_back(value.value_or(0));
  }
  if (unknown.empty()) return values;
  const size_t shown = std::min(unknown.size(), kMaxClassesNamed);
  return Invalid(
      first_place, ": ",
      data.categories().empty() ? "training has no class " : "data.categories lacks ",
      absl::StrJoin(std::span(unknown).first(shown), ", "),
      unknown.size() > shown ? absl::StrCat(" and ", unknown.size() - shown, " more") : "",
      "; correct the names, or leave those images out");
}

}  // namespace muster
