// Checks on the fields of a message, and the wording that their errors share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <absl/status/status.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include "common/base/status.h"

namespace muster {

// A user's text for a message: in quotes, escaped, and cut if it is long.
std::string Quoted(std::string_view text);
// "a, b or c": what a job file may write.
std::string Choices(const google::protobuf::EnumDescriptor& type);
std::string Choices(const google::protobuf::OneofDescriptor& oneof);
// "parent.name", or `name` at the top.
std::string FieldPath(std::string_view parent, std::string_view name);

// Keeps the first failure of a run of checks, so that the rules read as a list.
class FieldChecks {
 public:
  template <typename... Parts>
  void Require(bool condition, std::string_view field, const Parts&... problem) {
    if (!condition && status_.ok()) status_ = Invalid(field, ": ", problem...);
  }

  void AtLeast(std::string_view field, int64_t value, int64_t least);
  void Between(std::string_view field, int64_t value, int64_t least, int64_t most);
  // From 0 to the largest float, which is what the kernels compute in.
  void Coefficient(std::string_view field, double value);
  void BelowOne(std::string_view field, double value) {
    Require(value >= 0 && value < 1, field, value, " must be at least 0 and below 1");
  }
  void Share(std::string_view field, double value) {
    Require(value > 0 && value <= 1, field, value, " must be above 0 and at most 1");
  }

  // What holds for all fields at any depth: numbers are finite, text is UTF-8 without NUL, and
  // fields and enum values are ones that this release knows.
  void WellFormed(const google::protobuf::Message& message, const std::string& path = "");

  const absl::Status& status() const { return status_; }

 private:
  // `index` is ignored for a singular field.
  void WellFormedValue(const google::protobuf::Message& message,
                       const google::protobuf::FieldDescriptor* field, int index,
                       const std::string& path);

  absl::Status status_;
};

}  // namespace muster
