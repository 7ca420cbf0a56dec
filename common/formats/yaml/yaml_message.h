// Fills a message from a YAML tree by reflection, so that a new field needs no code here.
// `path` is the dotted name of the message or field, for errors. After an error the message may
// be partly filled.
#pragma once

#include <string>
#include <string_view>

#include <absl/status/statusor.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include "common/formats/yaml/yaml_tree.h"

namespace muster {

// Finds a field by its snake_case or JSON name. An error names the nearest one.
absl::StatusOr<const google::protobuf::FieldDescriptor*> FindField(
    const google::protobuf::Descriptor& type, std::string_view name, const std::string& path);

// Finds the member of a oneof that a bare word chooses, as `ddp` does in `strategy: ddp`.
absl::StatusOr<const google::protobuf::FieldDescriptor*> FindChoice(
    const google::protobuf::Descriptor& type, std::string_view word, const std::string& path);

absl::Status ReadMessage(const YamlNode& node, const std::string& path,
                         google::protobuf::Message& message);

// Replaces one field of `message`.
absl::Status ReadField(const YamlNode& node, const google::protobuf::FieldDescriptor* field,
                       const std::string& path, google::protobuf::Message& message);

}  // namespace muster
