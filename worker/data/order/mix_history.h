// Which weights hold at which step of a job with `data.mix`. A state's counters tell what has been
// drawn up to its step, and the generation gives the weights from there on. So a job that resumes
// another's checkpoint goes on in each source where that one was. Without a mix, all are empty.
#pragma once

#include <cstdint>
#include <vector>

#include "muster/stored/v1/checkpoint.pb.h"
#include "muster/stored/v1/job_record.pb.h"
#include "worker/data/order/row_schedule.h"

namespace muster {

// Returns the mix of the step or round that follows `counters`. It belongs in the counters after.
stored::v1::Mix NextMix(const RowSchedule& schedule, const stored::v1::Generation& generation,
                        const stored::v1::Counters& counters);

// The mixes of all steps that a synchronous job may take in one generation. A generation that
// follows a rollback has several, since it replays the changes.
class MixHistory {
 public:
  MixHistory(const RowSchedule& schedule, const stored::v1::Generation& generation,
             const stored::v1::Counters& start);

  // Returns the mix of the step that follows `steps_done`, which is no earlier than the start.
  const stored::v1::Mix& After(int64_t steps_done) const;

 private:
  // In the order of their steps.
  std::vector<stored::v1::Mix> mixes_;
};

}  // namespace muster
