#include "common/formats/yaml/job_file.h"

#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/formats/yaml/yaml_message.h"
#include "common/formats/yaml/yaml_tree.h"
#include "common/spec/field_checks.h"
#include "common/spec/job_spec.h"
#include "common/storage/files.h"

namespace muster {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Kind = YamlNode::Kind;

absl::StatusOr<v1::JobSpec> ParseJob(std::string_view text) {
  MUSTER_ASSIGN_OR_RETURN(const YamlNode root, ParseYaml(text, LineNumbers::kCounted));
  if (root.kind == Kind::kBlank || root.kind == Kind::kNull) {
    return Invalid("is empty; a job needs at least model, loss and data.train");
  }
  v1::JobSpec spec;
  MUSTER_RETURN_IF_ERROR(ReadMessage(root, "", spec));
  return spec;
}

// The fields that lead from the top of a spec to one of its values.
struct FieldChain {
  std::vector<const FieldDescriptor*> fields;
  // For each field that is a list on the way: which of its entries the chain goes on in.
  std::vector<std::optional<int>> entries;
  std::string path;
  // A field mask cannot lead into a list.
  std::string mask_path;

  void Append(const FieldDescriptor* field) {
    const bool in_list = path != mask_path;
    fields.push_back(field);
    entries.emplace_back();
    path = FieldPath(path, field->name());
    if (!in_list) mask_path = path;
  }

  // Returns what the field at `index` holds in `parent`, which is created if it is not in a list.
  Message* Enter(size_t index, Message* parent) const {
    const auto* reflection = parent->GetReflection();
    return entries[index]
               ? reflection->MutableRepeatedMessage(parent, fields[index], *entries[index])
               : reflection->MutableMessage(parent, fields[index]);
  }
};

bool IsSingleMessage(const FieldDescriptor& field) {
  return field.message_type() != nullptr && !field.is_repeated();
}

absl::StatusOr<FieldChain> FindChain(std::string_view key, const v1::JobSpec& spec) {
  FieldChain chain;
  // It has the last field of the chain.
  const Message* message = &spec;
  for (const std::string_view name : absl::StrSplit(key, '.')) {
    const FieldDescriptor* last = chain.fields.empty() ? nullptr : chain.fields.back();
    const auto* reflection = message->GetReflection();
    if (last != nullptr && chain.entries.back()) {
      message = &reflection->GetRepeatedMessage(*message, last, *chain.entries.back());
    } else if (last != nullptr && IsSingleMessage(*last)) {
      message = &reflection->GetMessage(*message, last);
    } else if (last != nullptr) {
      int entry = 0;
      if (last->message_type() == nullptr || !absl::SimpleAtoi(name, &entry)) {
        return Invalid(chain.path, ": has no field ", Quoted(name), "; set it as a whole");
      }
      if (const int size = reflection->FieldSize(*message, last); entry < 0 || entry >= size) {
        return Invalid(chain.path, ": has no entry ", entry, "; it has ", size, ", counted from 0");
      }
      chain.entries.back() = entry;
      chain.path = FieldPath(chain.path, name);
      continue;
    }
    MUSTER_ASSIGN_OR_RETURN(const FieldDescriptor* field,
                            FindField(*message->GetDescriptor(), name, chain.path));
    chain.Append(field);
  }
  if (chain.entries.back())
    return Invalid(chain.path, ": is a whole entry; name one of its fields");
  return chain;
}

absl::StatusOr<YamlNode> ParseSettingValue(std::string_view text, const FieldDescriptor& field) {
  // The shell has taken the user's quotes, and YAML would make syntax of "," or "run #2".
  const bool is_bare_text = field.cpp_type() == FieldDescriptor::CPPTYPE_STRING && !text.empty() &&
                            text != "null" && text.find_first_of("[\"'") != 0;
  if (is_bare_text) return YamlNode{.kind = Kind::kScalar, .text = std::string(text)};
  MUSTER_ASSIGN_OR_RETURN(YamlNode value, ParseYaml(text, LineNumbers::kOmitted));
  // Most likely a shell variable that is not set.
  if (value.kind == Kind::kBlank) return Invalid("has no value; to clear it, write null");
  return value;
}

void ClearField(const FieldChain& chain, v1::JobSpec& spec) {
  Message* message = &spec;
  for (size_t i = 0; i + 1 < chain.fields.size(); ++i) {
    // Creating a parent could switch a oneof.
    if (!chain.entries[i] && !message->GetReflection()->HasField(*message, chain.fields[i])) return;
    message = chain.Enter(i, message);
  }
  message->GetReflection()->ClearField(message, chain.fields.back());
}

absl::Status ReplaceField(const FieldChain& chain, const YamlNode& value, v1::JobSpec& spec) {
  v1::JobSpec changed = spec;
  Message* message = &changed;
  for (size_t i = 0; i + 1 < chain.fields.size(); ++i) message = chain.Enter(i, message);
  MUSTER_RETURN_IF_ERROR(ReadField(value, chain.fields.back(), chain.path, *message));
  spec = std::move(changed);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::JobSpec> ReadJobFile(const std::string& path) {
  if (IsUrl(path)) return Invalid("the job file must be on this machine, not at a URL");
  std::error_code error;
  const std::filesystem::path file = std::filesystem::absolute(path, error);
  if (error) return Invalid(Quoted(path), " is not a usable path: ", error.message());
  MUSTER_ASSIGN_OR_RETURN(const std::string text, ReadFile(file.string(), kMaxYamlBytes));
  MUSTER_ASSIGN_OR_RETURN(v1::JobSpec spec, At(path, ParseJob(text)));
  if (spec.name().empty()) spec.set_name(ValidJobName(file.stem().string()));
  // With links followed, "../data" means what it means to a shell in that folder.
  const std::filesystem::path folder = std::filesystem::canonical(file.parent_path(), error);
  if (error) return Invalid(path, ": ", error.message());
  ResolvePaths(folder.string(), spec);
  return spec;
}

absl::StatusOr<std::string> ApplySetting(std::string_view setting, v1::JobSpec& spec) {
  const size_t equals = setting.find('=');
  if (equals == std::string_view::npos) {
    return Invalid(Quoted(setting), " is not KEY=VALUE, such as optimizer.learning_rate=0.01");
  }
  const std::string_view key = absl::StripAsciiWhitespace(setting.substr(0, equals));
  const std::string_view text = setting.substr(equals + 1);
  MUSTER_ASSIGN_OR_RETURN(FieldChain chain, FindChain(key, spec));
  const FieldDescriptor& field = *chain.fields.back();
  // Only spaces go, since a tab may be the value of data.csv.delimiter.
  const size_t start = text.find_first_not_of(' ');
  const std::string_view trimmed = start == std::string_view::npos
                                       ? ""
                                       : text.substr(start, text.find_last_not_of(' ') + 1 - start);
  MUSTER_ASSIGN_OR_RETURN(YamlNode value, At(chain.path, ParseSettingValue(trimmed, field)));
  if (value.kind == Kind::kNull) {
    ClearField(chain, spec);
    return chain.mask_path;
  }
  if (value.kind == Kind::kScalar && IsSingleMessage(field) &&
      field.containing_type() != v1::Augment::descriptor()) {
    // Replacing all of `optimizer` for `optimizer=sgd` would drop its learning rate.
    MUSTER_ASSIGN_OR_RETURN(const FieldDescriptor* choice,
                            FindChoice(*field.message_type(), value.text, chain.path));
    chain.Append(choice);
    value = YamlNode();
  }
  MUSTER_RETURN_IF_ERROR(ReplaceField(chain, value, spec));
  return chain.mask_path;
}

}  // namespace muster
