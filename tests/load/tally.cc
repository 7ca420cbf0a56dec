#include "tests/load/tally.h"

#include <cstdio>

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

namespace muster::load {

void Tally::Reach(const std::string& milestone, int64_t generation) {
  const absl::MutexLock lock(mutex_);
  if (++reached_[{milestone, generation}] != stand_ins_) return;
  absl::PrintF(R"({"milestone": "%s", "generation": %d, "time": %.6f, "reports": %d, "plans": %d, )"
               R"("member_lists": %d, "key_calls": %d, "key_bytes": %d, )"
               R"("member_list_bytes": %d, "plan_bytes": %d})"
               "\n",
               milestone, generation, absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()),
               reports.load(), plans.load(), member_lists.load(), key_calls.load(),
               key_bytes.load(), member_list_bytes.load(), plan_bytes.load());
  std::fflush(stdout);
}

}  // namespace muster::load
