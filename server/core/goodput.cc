#include "server/core/goodput.h"

#include <algorithm>

#include "common/base/proto_time.h"

namespace muster {

void Goodput::Observe(const protocol::v1::Report& report) {
  const stored::v1::JobRecord& record = journal_->record();
  // A worker that was only given the state cannot say when its step was taken.
  if (!record.has_inherited_seconds() || !report.has_since_last_step()) return;
  if (std::exchange(step_, report.counters().step()) == report.counters().step()) return;
  if (!record.has_first_step_time()) {
    *journal_->Change().mutable_first_step_time() =
        ToProto(journal_->now() - FromProto(report.since_first_step()));
  }
  const absl::Time end = journal_->now() - FromProto(report.since_last_step());
  const double elapsed = absl::ToDoubleSeconds(end - FromProto(record.first_step_time()));
  const double counted = report.counters().train_seconds() - record.inherited_seconds();
  // A report's time on the network can make the steps seem longer than all the time.
  if (counted > 0)
    journal_->Observe().mutable_progress()->set_goodput(counted / std::max(elapsed, counted));
}

}  // namespace muster
