#pragma once

#include <map>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/model/archive/schema.h"
#include "worker/model/graph/graph.h"

namespace muster {

// What the names in one of a program's graphs stand for.
using Scope = std::map<std::string, Argument>;

// Appends the nodes of `body`, whose inputs are in `scope`, and returns its outputs. Throws as
// the functions of schema.h do.
absl::StatusOr<std::vector<Argument>> ReadNodes(const schema::Json& body,
                                                const schema::Json& ranges, Scope scope,
                                                Graph& graph);

}  // namespace muster
