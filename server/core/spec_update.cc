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
#include "common/spec/job_length.h"
#include "common/spec/job_spec.h"
#include "common/spec/strategy_kind.h"

namespace muster {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::util::FieldMaskUtil;

constexpr std::array<std::string_view, 11> kSteerable = {"optimizer.learning_rate",
                                                         "optimizer.clip_norm",
                                                         "epochs",
                                                         "max_steps",
                                                         "max_rounds",
                                                         "workers.min",
                                                         "workers.max",
                                                         "checkpoint.every_steps",
                                                         "checkpoint.every_seconds",
                                                         "checkpoint.keep",
                                                         "priority"};

// Those, and the weight decays of the job's own optimizer.
std::vector<std::string> SteerablePaths(const v1::JobSpec& spec) {
  std::vector<std::string> paths(kSteerable.begin(), kSteerable.end());
  paths.push_back(absl::StrCat("optimizer.", KindName(spec.optimizer()), ".weight_decay"));
  if (spec.optimizer().has_muon()) paths.emplace_back("optimizer.muon.adamw.weight_decay");
  return paths;
}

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

absl::Status CheckSameEnd(const v1::JobSpec& current, const v1::JobSpec& changed) {
  if (!current.optimizer().schedule().has_cooldown()) return absl::OkStatus();
  for (const std::string_view path : {"epochs", "max_steps", "max_rounds"}) {
    if (ValueAt(changed, path) != ValueAt(current, path))
      return Refused(path, ": cannot be changed, since the job ends with its cooldown");
  }
  return absl::OkStatus();
}

// A source of `values` may leave out its files, and keeps its weight if it leaves out that.
absl::Status CopyMixWeights(const v1::Data& values, v1::Data& data) {
  if (values.mix_size() != data.mix_size()) {
    return Invalid("data.mix: has ", values.mix_size(), " sources, but the job has ",
                   data.mix_size(), "; only their weights can be changed");
  }
  for (int index = 0; index < data.mix_size(); ++index) {
    const v1::Data::Source& source = values.mix(index);
    if (!source.train().empty() && !std::ranges::equal(source.train(), data.mix(index).train())) {
      return Invalid("data.mix.", index, ".train: cannot be changed in a job; its weight can");
    }
    if (source.has_weight()) data.mutable_mix(index)->set_weight(source.weight());
  }
  return absl::OkStatus();
}

absl::StatusOr<SpecUpdate> ResolveUpdate(const v1::JobSpec& current, v1::JobSpec changed) {
  SpecUpdate update;
  MUSTER_ASSIGN_OR_RETURN(update.spec, ResolveSpec(std::move(changed)));
  update.changes = SteeredSettings(current, update.spec);
  return update;
}

}  // namespace

std::vector<std::string> SteeredSettings(const v1::JobSpec& before, const v1::JobSpec& after) {
  std::vector<std::string> settings;
  std::vector<std::string> paths = SteerablePaths(after);
  for (const char* top : {"period", "strategy", "optimizer.schedule.cooldown"})
    std::ranges::move(LeavesOf(after, top), std::back_inserter(paths));
  if (before.strategy().bmuf().nesterov() && !after.strategy().bmuf().nesterov())
    paths.emplace_back("strategy.bmuf.nesterov");
  for (const std::string& path : paths) {
    const std::string value = ValueAt(after, path);
    if (value != ValueAt(before, path)) settings.push_back(absl::StrCat(path, "=", value));
  }
  for (int index = 0; index < std::min(before.data().mix_size(), after.data().mix_size());
       ++index) {
    const std::string value = ValueAt(after.data().mix(index), "weight");
    if (value == ValueAt(before.data().mix(index), "weight")) continue;
    settings.push_back(absl::StrCat("data.mix.", index, ".weight=", value));
  }
  return settings;
}

absl::StatusOr<SpecUpdate> UpdateSpec(const v1::JobSpec& current, const v1::JobSpec& values,
                                      std::vector<std::string> paths) {
  if (paths.empty()) AddSetPaths(values, "", paths);
  if (paths.empty()) return Invalid("update_mask: name the fields to change");
  const std::vector<std::string> steerable = SteerablePaths(current);
  const bool mixes = !current.data().mix().empty();
  v1::JobSpec merged = current;
  google::protobuf::FieldMask mask;
  for (std::string_view path : paths) {
    absl::ConsumePrefix(&path, "spec.");
    if (path == "workers" || path == "checkpoint") {
      for (const std::string_view leaf : kSteerable) {
        if (leaf.starts_with(path)) mask.add_paths(leaf);
      }
    } else if (std::ranges::find(steerable, path) != steerable.end()) {
      mask.add_paths(path);
    } else if (mixes && path == "data.mix") {
      MUSTER_RETURN_IF_ERROR(CopyMixWeights(values.data(), *merged.mutable_data()));
    } else if (Averages(current) && IsAveragingSetting(path)) {
      const std::vector<std::string> leaves = LeavesOf(values, path);
      if (leaves.empty()) mask.add_paths(path);
      for (const std::string& leaf : leaves) mask.add_paths(leaf);
    } else {
      return Invalid(path,
                     ": cannot be changed in a job; these can: ", absl::StrJoin(steerable, ", "),
                     mixes ? ", the weights of data.mix" : "",
                     Averages(current) ? ", period, and the settings of the strategy" : "");
    }
  }

  FieldMaskUtil::MergeOptions options;
  options.set_replace_repeated_fields(true);
  FieldMaskUtil::MergeMessageTo(values, mask, options, &merged);
  MUSTER_RETURN_IF_ERROR(CheckSameKindOfRounds(current, merged));
  MUSTER_RETURN_IF_ERROR(CheckSameEnd(current, merged));
  if (!merged.has_epochs() && !merged.has_max_steps() && !merged.has_max_rounds())
    return Invalid("the job would have no limit; keep epochs or max_steps");
  return ResolveUpdate(current, std::move(merged));
}

absl::StatusOr<SpecUpdate> AddCooldown(const v1::JobSpec& current, int64_t steps) {
  if (steps < 1) return Invalid("steps: ", steps, " must be at least 1");
  if (current.optimizer().schedule().has_cooldown()) {
    const std::optional<int64_t> end = EndOfCooldown(current);
    return Refused("job ", current.name(), " already has a cooldown",
                   end ? absl::StrCat(", which ends at step ", *end) : "");
  }
  v1::JobSpec changed = current;
  changed.mutable_optimizer()->mutable_schedule()->mutable_cooldown()->set_steps(steps);
  return ResolveUpdate(current, std::move(changed));
}

}  // namespace muster
