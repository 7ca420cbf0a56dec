#include "server/core/spec_update.h"

#include <algorithm>
#include <array>
#include <string_view>

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/field_mask_util.h>

#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "common/spec/job_spec.h"
#include "common/spec/strategy_kind.h"

namespace muster {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::util::FieldMaskUtil;

constexpr std::array<std::string_view, 9> kSteerable = {"optimizer.learning_rate",
                                                        "epochs",
                                                        "max_steps",
                                                        "max_rounds",
                                                        "workers.min",
                                                        "workers.max",
                                                        "checkpoint.every_steps",
                                                        "checkpoint.every_seconds",
                                                        "checkpoint.keep"};

// Under averaging, so is most of what these two hold.
bool IsAveragingSetting(std::string_view path) {
  const std::string_view top = path.substr(0, path.find('.'));
  return (top == "period" || top == "strategy") && FieldMaskUtil::IsValidPath<v1::JobSpec>(path);
}

void AddSetPaths(const Message& message, const std::string& prefix,
                 std::vector<std::string>& paths) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  if (fields.empty() && !prefix.empty()) paths.push_back(prefix);
  for (const FieldDescriptor* field : fields) {
    const std::string path = FieldPath(prefix, field->name());
    if (field->message_type() != nullptr && !field->is_repeated()) {
      AddSetPaths(message.GetReflection()->GetMessage(message, field), path, paths);
    } else {
      paths.push_back(path);
    }
  }
}

std::string ValueAt(const Message& root, std::string_view path) {
  const Message* message = &root;
  std::string text = "null";
  for (const std::string_view name : absl::StrSplit(path, '.')) {
    const FieldDescriptor* field = message->GetDescriptor()->FindFieldByName(name);
    if (field->message_type() != nullptr) {
      message = &message->GetReflection()->GetMessage(*message, field);
    } else if (field->is_repeated()) {
      const auto values = message->GetReflection()->GetRepeatedFieldRef<int64_t>(*message, field);
      text = absl::StrCat("[", absl::StrJoin(std::vector(values.begin(), values.end()), ","), "]");
    } else if (message->GetReflection()->HasField(*message, field)) {
      google::protobuf::TextFormat::PrintFieldValueToString(*message, field, -1, &text);
    }
  }
  return text;
}

// The leaves at or below `path` that `spec` sets.
std::vector<std::string> LeavesOf(const v1::JobSpec& spec, std::string_view path) {
  std::vector<std::string> leaves;
  AddSetPaths(spec, "", leaves);
  std::erase_if(leaves, [&](const std::string& leaf) {
    return !(leaf + ".").starts_with(absl::StrCat(path, "."));
  });
  return leaves;
}

absl::Status CheckSameKindOfRounds(const v1::JobSpec& current, const v1::JobSpec& changed) {
  if (changed.strategy().kind_case() != current.strategy().kind_case()) {
    return Invalid("strategy: the job's rule is ", KindName(current.strategy()),
                   ", and only its settings can be changed");
  }
  for (const std::string_view path : {"period.warmup_steps", "strategy.diloco.fragments"}) {
    if (ValueAt(changed, path) != ValueAt(current, path))
      return Invalid(path, ": cannot be changed in a job");
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string> SteeredSettings(const v1::JobSpec& before, const v1::JobSpec& after) {
  std::vector<std::string> settings;
  std::vector<std::string> paths(kSteerable.begin(), kSteerable.end());
  for (const char* top : {"period", "strategy"})
    std::ranges::move(LeavesOf(after, top), std::back_inserter(paths));
  if (before.strategy().bmuf().nesterov() && !after.strategy().bmuf().nesterov())
    paths.emplace_back("strategy.bmuf.nesterov");
  for (const std::string& path : paths) {
    const std::string value = ValueAt(after, path);
    if (value != ValueAt(before, path)) settings.push_back(absl::StrCat(path, "=", value));
  }
  return settings;
}

absl::StatusOr<SpecUpdate> UpdateSpec(const v1::JobSpec& current, const v1::JobSpec& values,
                                      std::vector<std::string> paths) {
  if (paths.empty()) AddSetPaths(values, "", paths);
  if (paths.empty()) return Invalid("update_mask: name the fields to change");
  google::protobuf::FieldMask mask;
  for (std::string_view path : paths) {
    absl::ConsumePrefix(&path, "spec.");
    if (path == "workers" || path == "checkpoint") {
      for (const std::string_view leaf : kSteerable) {
        if (leaf.starts_with(path)) mask.add_paths(leaf);
      }
    } else if (std::ranges::find(kSteerable, path) != kSteerable.end()) {
      mask.add_paths(path);
    } else if (Averages(current) && IsAveragingSetting(path)) {
      const std::vector<std::string> leaves = LeavesOf(values, path);
      if (leaves.empty()) mask.add_paths(path);
      for (const std::string& leaf : leaves) mask.add_paths(leaf);
    } else {
      return Invalid(path,
                     ": cannot be changed in a job; these can: ", absl::StrJoin(kSteerable, ", "),
                     Averages(current) ? ", period, and the settings of the strategy" : "");
    }
  }

  v1::JobSpec merged = current;
  FieldMaskUtil::MergeOptions options;
  options.set_replace_repeated_fields(true);
  FieldMaskUtil::MergeMessageTo(values, mask, options, &merged);
  MUSTER_RETURN_IF_ERROR(CheckSameKindOfRounds(current, merged));
  if (!merged.has_epochs() && !merged.has_max_steps() && !merged.has_max_rounds())
    return Invalid("the job would have no limit; keep epochs or max_steps");
  SpecUpdate update;
  MUSTER_ASSIGN_OR_RETURN(update.spec, ResolveSpec(std::move(merged)));
  update.changes = SteeredSettings(current, update.spec);
  return update;
}

}  // namespace muster
