// What metrics.jsonl, validation.jsonl and summary.json hold, as docs/outputs.md specifies it.
#pragma once

#include <optional>
#include <string>

#include "muster/protocol/v1/session.pb.h"
#include "server/output/checkpoint_commit.h"
#include "server/output/step_log.h"

namespace muster {

StepLog::Line MetricsLine(const protocol::v1::StepMetrics& metrics);
StepLog::Line ValidationLine(const v1::Validation& validation);
std::string SummaryText(const v1::Job& job, const std::optional<BestCheckpoint>& best);

}  // namespace muster
