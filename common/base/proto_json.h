#pragma once

#include <string>

#include <absl/log/absl_check.h>
#include <google/protobuf/util/json_util.h>

namespace muster {

// Returns `message` as indented JSON, with the field names of the .proto file.
inline std::string ToJson(const google::protobuf::Message& message) {
  const google::protobuf::util::JsonPrintOptions options{
      .add_whitespace = true,
      .always_print_fields_with_no_presence = true,
      .preserve_proto_field_names = true,
      .unquote_int64_if_possible = true};
  std::string text;
  ABSL_CHECK_OK(google::protobuf::util::MessageToJsonString(message, &text, options));
  return text;
}

}  // namespace muster
