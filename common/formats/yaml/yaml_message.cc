#include "common/formats/yaml/yaml_message.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <utf8_validity.h>

#include "common/base/nearest.h"
#include "common/base/status.h"
#include "common/formats/yaml/scalars.h"
#include "common/spec/field_checks.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;
using Kind = YamlNode::Kind;

// Deep enough to find `beta1` from the top.
constexpr int kMaxSearchDepth = 3;

absl::Status AtField(const std::string& path, const absl::Status& status) {
  return path.empty() ? status : At(path, status);
}

absl::Status AtNode(const YamlNode& node, const std::string& path, const absl::Status& status) {
  return AtLine(node.line, AtField(path, status));
}

bool HasNoValue(const YamlNode& node) {
  return node.kind == Kind::kBlank || node.kind == Kind::kNull;
}

std::string Describe(const YamlNode& node) {
  if (node.kind == Kind::kScalar) return Quoted(node.text);
  if (node.kind == Kind::kList) return "a list";
  return node.kind == Kind::kMap ? "a map" : "nothing";
}

// The dotted paths, below `type`, of the fields called `name`.
void CollectFieldsNamed(const Descriptor& type, std::string_view name, const std::string& path,
                        int depth, std::vector<std::string>& found) {
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    const std::string field_path = FieldPath(path, field.name());
    if (field.name() == name || field.json_name() == name) found.push_back(field_path);
    if (field.message_type() != nullptr && depth > 1) {
      CollectFieldsNamed(*field.message_type(), name, field_path, depth - 1, found);
    }
  }
}

std::string UnknownFieldHint(const Descriptor& type, std::string_view name,
                             const std::string& path) {
  if (name == "<<") return "merge keys are not supported, so write the fields out";
  if (type.field_count() == 0) return "there are none here";
  std::vector<std::string> names;
  names.reserve(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names.emplace_back(type.field(i)->name());
  const std::string_view start = name.substr(0, name.find_first_of(":="));
  std::vector<std::string> close;
  std::ranges::copy_if(names, std::back_inserter(close),
                       [&](const std::string& known) { return IsClose(start, known); });
  std::vector<std::string> hints;
  if (!close.empty()) hints.push_back("the nearest is " + Quoted(Nearest(start, close)));
  if (start != name) hints.emplace_back("a name ends with a colon and a space");
  const std::string hint = absl::StrJoin(hints, ", and ");
  std::vector<std::string> deeper;
  CollectFieldsNamed(type, name, path, kMaxSearchDepth, deeper);
  if (deeper.empty()) return hint.empty() ? "docs/jobs.md lists the fields" : hint;
  // All of them, since setting the wrong one would switch the kind of its parent.
  return absl::StrCat(hint, hint.empty() ? "" : ", or ", "did you mean ",
                      absl::StrJoin(deeper, " or "), "?");
}

// Lets `Cross-Entropy` stand for `cross_entropy`.
bool SameWord(std::string_view typed, std::string_view name) {
  return absl::EqualsIgnoreCase(
      absl::StrReplaceAll(absl::StripAsciiWhitespace(typed), {{"-", "_"}, {" ", "_"}}), name);
}

absl::StatusOr<int> ParseEnum(std::string_view text, const google::protobuf::EnumDescriptor& type) {
  for (int i = 0; i < type.value_count(); ++i) {
    if (SameWord(text, type.value(i)->name())) return type.value(i)->number();
  }
  return Invalid(Quoted(text), " is not a known value; use ", Choices(type));
}

absl::StatusOr<std::string> ParseText(const std::string& text) {
  // Some of yaml-cpp's escapes yield Latin-1.
  if (!utf8_range::IsStructurallyValid(text)) return Invalid(Quoted(text), " is not UTF-8");
  return text;
}

template <typename Integer>
absl::StatusOr<Integer> ParseAs(std::string_view text) {
  using Limits = std::numeric_limits<Integer>;
  MUSTER_ASSIGN_OR_RETURN(const auto integer, ParseInteger(text, Limits::min(), Limits::max()));
  return static_cast<Integer>(integer);
}

template <typename T>
using Setter = void (Reflection::*)(Message*, const FieldDescriptor*, T) const;

template <typename T>
absl::Status Store(absl::StatusOr<T> value, Setter<T> set, Setter<T> add,
                   const FieldDescriptor* field, Message& message) {
  if (!value.ok()) return value.status();
  const Setter<T> store = field->is_repeated() ? add : set;
  (message.GetReflection()->*store)(&message, field, *std::move(value));
  return absl::OkStatus();
}

absl::Status StoreScalar(const std::string& text, const FieldDescriptor* field, Message& message) {
  using R = Reflection;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return Store(ParseAs<int32_t>(text), &R::SetInt32, &R::AddInt32, field, message);
    case FieldDescriptor::CPPTYPE_INT64:
      return Store(ParseAs<int64_t>(text), &R::SetInt64, &R::AddInt64, field, message);
    case FieldDescriptor::CPPTYPE_UINT32:
      return Store(ParseAs<uint32_t>(text), &R::SetUInt32, &R::AddUInt32, field, message);
    case FieldDescriptor::CPPTYPE_UINT64:
      return Store(ParseAs<uint64_t>(text), &R::SetUInt64, &R::AddUInt64, field, message);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return Store(ParseNumber(text), &R::SetDouble, &R::AddDouble, field, message);
    case FieldDescriptor::CPPTYPE_BOOL:
      return Store(ParseTruth(text), &R::SetBool, &R::AddBool, field, message);
    case FieldDescriptor::CPPTYPE_ENUM:
      return Store(ParseEnum(text, *field->enum_type()), &R::SetEnumValue, &R::AddEnumValue, field,
                   message);
    case FieldDescriptor::CPPTYPE_STRING:
      return Store<std::string>(ParseText(text), &R::SetString, &R::AddString, field, message);
    default:
      return absl::UnimplementedError(absl::StrCat("cannot read a ", field->cpp_type_name()));
  }
}

// The settings of a transform are optional, so `mixup: true` stands for `mixup: {}`, and
// `mixup: 0.2` gives them a number.
bool IsTransform(const FieldDescriptor& field) {
  return field.containing_type() == v1::Augment::descriptor() && field.message_type() != nullptr;
}

absl::Status ReadTransform(const std::string& text, const FieldDescriptor* field,
                           Message& message) {
  const absl::StatusOr<bool> is_on = ParseTruth(text);
  const bool is_number = ParseNumber(text).ok();
  if (!is_number && is_on.ok() && !*is_on) return absl::OkStatus();
  Message& settings = *message.GetReflection()->MutableMessage(&message, field);
  const Descriptor& type = *field->message_type();
  if (!is_number && is_on.ok()) return absl::OkStatus();
  if (!is_number || type.field(0)->is_repeated()) {
    return Invalid("needs true, or fields such as `", type.field(0)->name(), ": ...`");
  }
  // One number for color_jitter is for all but the hue, as in timm.
  for (int i = 0; i < std::max(type.field_count() - 1, 1); ++i) {
    MUSTER_RETURN_IF_ERROR(StoreScalar(text, type.field(i), settings));
  }
  return absl::OkStatus();
}

// Sets a singular field, or adds to a repeated one.
absl::Status ReadValue(const YamlNode& node, const FieldDescriptor* field, const std::string& path,
                       Message& message) {
  if (IsTransform(*field) && node.kind == Kind::kScalar) {
    return AtNode(node, path, ReadTransform(node.text, field, message));
  }
  if (field->message_type() != nullptr) {
    const Reflection& reflection = *message.GetReflection();
    return ReadMessage(node, path,
                       field->is_repeated() ? *reflection.AddMessage(&message, field)
                                            : *reflection.MutableMessage(&message, field));
  }
  if (node.kind == Kind::kScalar) return AtNode(node, path, StoreScalar(node.text, field, message));
  if (!HasNoValue(node)) {
    return AtNode(node, path, Invalid("needs a single value, not ", Describe(node)));
  }
  return AtNode(node, path,
                Invalid(field->is_repeated() ? "has an empty entry" : "has no value",
                        "; give one, in quotes if it is punctuation or the word null"));
}

absl::Status ReadList(const YamlNode& list, const FieldDescriptor* field, const std::string& path,
                      Message& message) {
  const YamlNode* previous = &list;
  for (const auto& item : list.children) {
    // [64,128] is two numbers, but nobody means two by [1,024].
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_STRING && item->follows_digit_and_comma &&
        item->text.size() > 1 && item->text[0] == '0' && absl::ascii_isdigit(item->text[1])) {
      return AtNode(*item, path, CommaInNumber(absl::StrCat(previous->text, ",", item->text)));
    }
    MUSTER_RETURN_IF_ERROR(ReadValue(*item, field, path, message));
    previous = item.get();
  }
  return absl::OkStatus();
}

// In braces, `rate: 0,001` is the entries `rate: 0` and `001`.
absl::Status CheckNoSplitNumber(const YamlNode& map, const std::string& path) {
  for (size_t i = 2; i < map.children.size(); i += 2) {
    const YamlNode& key = *map.children[i];
    if (key.follows_digit_and_comma && !key.text.empty() && absl::ascii_isdigit(key.text[0])) {
      return AtNode(key, FieldPath(path, map.children[i - 2]->text),
                    CommaInNumber(absl::StrCat(map.children[i - 1]->text, ",", key.text)));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadMap(const YamlNode& map, const std::string& path, Message& message) {
  MUSTER_RETURN_IF_ERROR(CheckNoSplitNumber(map, path));
  std::map<const FieldDescriptor*, int> lines_seen;
  for (size_t i = 0; i + 1 < map.children.size(); i += 2) {
    const YamlNode& key = *map.children[i];
    if (key.kind != Kind::kScalar) {
      return AtNode(key, path, Invalid("needs a field's name, not ", Describe(key)));
    }
    const auto field = FindField(*message.GetDescriptor(), key.text, path);
    if (!field.ok()) return AtLine(key.line, field.status());
    const std::string field_path = FieldPath(path, (*field)->name());
    if (const auto [first, is_new] = lines_seen.emplace(*field, key.line); !is_new) {
      return AtNode(
          key, field_path,
          Invalid("is given twice",
                  key.line == first->second ? "" : absl::StrCat(", first on line ", first->second),
                  "; keep one"));
    }
    if (const auto* oneof = (*field)->real_containing_oneof()) {
      if (const auto* other = message.GetReflection()->GetOneofFieldDescriptor(message, oneof)) {
        return AtNode(key, path,
                      Invalid("has both ", other->name(), " and ", (*field)->name(), "; keep one"));
      }
    }
    // A value that was left out has no place of its own.
    const YamlNode blank = {.line = key.line};
    const YamlNode& value =
        map.children[i + 1]->kind == Kind::kBlank ? blank : *map.children[i + 1];
    MUSTER_RETURN_IF_ERROR(ReadField(value, *field, field_path, message));
  }
  return absl::OkStatus();
}

// `augment: [flip, mixup]` turns those on.
absl::Status ReadTransformNames(const YamlNode& list, const std::string& path, Message& message) {
  for (const auto& name : list.children) {
    if (name->kind == Kind::kMap) {
      MUSTER_RETURN_IF_ERROR(ReadMap(*name, path, message));
      continue;
    }
    const auto field = FindField(*message.GetDescriptor(), name->text, path);
    if (!field.ok()) return AtLine(name->line, field.status());
    const YamlNode on{.kind = Kind::kScalar, .line = name->line, .text = "true"};
    MUSTER_RETURN_IF_ERROR(ReadField(on, *field, FieldPath(path, (*field)->name()), message));
  }
  return absl::OkStatus();
}

absl::Status NeedsFields(const Descriptor& type, std::string_view found) {
  if (type.field_count() == 0) return Invalid("takes no value; write {} in place of ", found);
  return Invalid("needs fields such as `", type.field(0)->name(), ": ...`, not ", found);
}

}  // namespace

absl::StatusOr<const FieldDescriptor*> FindField(const Descriptor& type, std::string_view name,
                                                 const std::string& path) {
  for (int i = 0; i < type.field_count(); ++i) {
    if (type.field(i)->name() == name || type.field(i)->json_name() == name) return type.field(i);
  }
  return AtField(path,
                 Invalid("unknown field ", Quoted(name), "; ", UnknownFieldHint(type, name, path)));
}

absl::StatusOr<const FieldDescriptor*> FindChoice(const Descriptor& type, std::string_view word,
                                                  const std::string& path) {
  if (type.real_oneof_decl_count() != 1) return AtField(path, NeedsFields(type, Quoted(word)));
  const auto& oneof = *type.oneof_decl(0);
  for (int i = 0; i < oneof.field_count(); ++i) {
    if (SameWord(word, oneof.field(i)->name())) return oneof.field(i);
  }
  return AtField(path, Invalid(Quoted(word), " is not a known kind; use ", Choices(oneof)));
}

absl::Status ReadMessage(const YamlNode& node, const std::string& path, Message& message) {
  if (HasNoValue(node)) return absl::OkStatus();
  if (node.kind == Kind::kMap) return ReadMap(node, path, message);
  const Descriptor& type = *message.GetDescriptor();
  if (node.kind == Kind::kList && &type == v1::Augment::descriptor()) {
    return ReadTransformNames(node, path, message);
  }
  if (node.kind == Kind::kList) return AtNode(node, path, NeedsFields(type, Describe(node)));
  const auto choice = FindChoice(type, node.text, path);
  if (!choice.ok()) return AtLine(node.line, choice.status());
  return ReadField({.line = node.line}, *choice, FieldPath(path, (*choice)->name()), message);
}

absl::Status ReadField(const YamlNode& node, const FieldDescriptor* field, const std::string& path,
                       Message& message) {
  message.GetReflection()->ClearField(&message, field);
  // YAML writers turn `sgd:` into `sgd: null`, which must not fall back to another optimizer.
  if (node.kind == Kind::kNull && field->real_containing_oneof() == nullptr)
    return absl::OkStatus();
  if (field->is_repeated() && (node.kind == Kind::kList || node.kind == Kind::kBlank)) {
    return ReadList(node, field, path, message);
  }
  return ReadValue(node, field, path, message);
}

}  // namespace muster
