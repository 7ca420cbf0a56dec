#pragma once

#include <memory>
#include <string>

#include "muster/protocol/v1/session.pb.h"

namespace muster {

// A plan in two parts, so that a generation's list of members is encoded once and not for each.
struct WorkerPlan {
  protocol::v1::Plan own;
  // Null, or an encoded plan with the rest. Sent after `own`, it is merged by the parser.
  std::shared_ptr<const std::string> shared;
};

}  // namespace muster
