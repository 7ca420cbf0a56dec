// The small types of torch.export's JSON schema. A field that is missing or of another type makes
// these throw the JSON library's exception.
#pragma once

#include <string>
#include <utility>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <nlohmann/json.hpp>

#include "worker/model/graph/graph.h"

namespace muster::schema {

using Json = nlohmann::json;

// The schema writes a union as an object with one member.
std::pair<std::string, const Json&> Member(const Json& choice);

// The library would cast a float, even one that is out of range.
int64_t Integer(const Json& number);

absl::StatusOr<at::ScalarType> ReadType(const Json& number);

// `ranges` is the program's range_constraints.
absl::StatusOr<ValueInfo> ReadTensorInfo(const Json& meta, const Json& ranges, bool is_input);

// Gives what a name stands for.
using Resolve = absl::FunctionRef<absl::StatusOr<Argument>(const std::string&)>;
absl::StatusOr<Argument> ReadArgument(const Json& choice, Resolve resolve);

}  // namespace muster::schema
