#include "common/spec/field_checks.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <google/protobuf/unknown_field_set.h>
#include <utf8_validity.h>

namespace muster {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr size_t kMaxQuotedBytes = 100;

std::string JoinWithOr(const std::vector<std::string>& words) {
  if (words.size() < 2) return absl::StrJoin(words, "");
  return absl::StrCat(absl::StrJoin(words.begin(), words.end() - 1, ", "), " or ", words.back());
}

}  // namespace

std::string Quoted(std::string_view text) {
  size_t limit = kMaxQuotedBytes;
  // A URL may hold a password or a signature.
  if (const size_t url = text.find("://"); text.find_first_of("@?", url) != text.npos) {
    limit = std::min(limit, url + 3);
  }
  // Ends at a whole character, since a status may travel in a proto's string.
  const std::string_view shown =
      text.substr(0, utf8_range::SpanStructurallyValid(text.substr(0, limit)));
  return absl::StrCat("\"", absl::Utf8SafeCEscape(shown), shown == text ? "" : "...", "\"");
}

std::string Choices(const google::protobuf::EnumDescriptor& type) {
  std::vector<std::string> words;
  for (int i = 0; i < type.value_count(); ++i) {
    if (type.value(i)->number() != 0) words.push_back(absl::AsciiStrToLower(type.value(i)->name()));
  }
  return JoinWithOr(words);
}

std::string Choices(const google::protobuf::OneofDescriptor& oneof) {
  std::vector<std::string> words;
  words.reserve(oneof.field_count());
  for (int i = 0; i < oneof.field_count(); ++i) words.emplace_back(oneof.field(i)->name());
  return JoinWithOr(words);
}

std::string FieldPath(std::string_view parent, std::string_view name) {
  return absl::StrCat(parent, parent.empty() ? "" : ".", name);
}

void FieldChecks::AtLeast(std::string_view field, int64_t value, int64_t least) {
  Require(value >= least, field, value, " must be at least ", least);
}

void FieldChecks::Between(std::string_view field, int64_t value, int64_t least, int64_t most) {
  Require(value >= least && value <= most, field, value, " must be from ", least, " to ", most);
}

void FieldChecks::Coefficient(std::string_view field, double value) {
  constexpr double kMaxFloat = std::numeric_limits<float>::max();
  Require(value >= 0, field, value, " must be at least 0");
  Require(value <= kMaxFloat, field, value, " must be at most ", kMaxFloat);
}

void FieldChecks::WellFormed(const Message& message, const std::string& path) {
  const auto& reflection = *message.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
    Require(false, path.empty() ? "spec" : path, "field number ", unknown.field(0).number(),
            " is unknown to this release of Muster; remove it or upgrade");
  }
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const std::string field_path = FieldPath(path, field->name());
    const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 1;
    for (int index = 0; index < count; ++index) WellFormedValue(message, field, index, field_path);
  }
}

void FieldChecks::WellFormedValue(const Message& message, const FieldDescriptor* field, int index,
                                  const std::string& path) {
  const auto& reflection = *message.GetReflection();
  const bool list = field->is_repeated();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      WellFormed(list ? reflection.GetRepeatedMessage(message, field, index)
                      : reflection.GetMessage(message, field),
                 path);
      break;
    case FieldDescriptor::CPPTYPE_STRING: {
      const std::string text = list ? reflection.GetRepeatedString(message, field, index)
                                    : reflection.GetString(message, field);
      Require(utf8_range::IsStructurallyValid(text), path, Quoted(text), " is not UTF-8");
      Require(text.find('\0') == std::string::npos, path, Quoted(text), " has a NUL character");
      break;
    }
    case FieldDescriptor::CPPTYPE_DOUBLE: {
      const double number = list ? reflection.GetRepeatedDouble(message, field, index)
                                 : reflection.GetDouble(message, field);
      Require(std::isfinite(number), path, number, " is not a finite number");
      break;
    }
    case FieldDescriptor::CPPTYPE_ENUM: {
      const int number = list ? reflection.GetRepeatedEnumValue(message, field, index)
                              : reflection.GetEnumValue(message, field);
      Require(field->enum_type()->FindValueByNumber(number) != nullptr, path, number,
              " is not a known value; use ", Choices(*field->enum_type()));
      break;
    }
    default:
      break;
  }
}

}  // namespace muster
