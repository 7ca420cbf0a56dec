#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include <absl/time/time.h>

#include "common/protocol/time_split.h"
#include "muster/protocol/v1/session.pb.h"

namespace muster {

// A worker's place in a job, and what it last said from there.
struct Seat {
  stored::v1::JobRecord::Seat stored;
  // Has no phase until the worker first reports from this seat.
  protocol::v1::Report report;
  TimeSplit time_split;
  absl::Time since;
  // Whether the seat is beyond `workers.max`, so that its worker must leave.
  bool surplus = false;
  // Whether a job of a higher priority is waiting for its worker.
  bool preempted = false;
  int64_t seen_line = 0;
  int64_t seen_note = 0;
  int64_t handled_note = 0;

  const std::string& worker() const { return stored.worker(); }
  bool leaving() const { return stored.draining() || surplus || preempted; }
  bool ready() const { return report.phase() == protocol::v1::Report::READY; }
  bool loaded() const { return report.has_identity(); }
  bool holds_state() const { return report.has_counters(); }
  int64_t step() const { return report.counters().step(); }
  // Whether it will never again train in `generation`, so that its step is final.
  bool Settled(int64_t generation) const { return ready() && report.generation() >= generation; }
};

// The seats of one job by worker name, which is also the order of ranks.
using Roster = std::map<std::string, Seat, std::less<>>;

// The first of the seats that hold the newest state, staying ones before leaving ones; or null.
const Seat* NewestHolder(const Roster& roster);

// The seat whose model and data the others must match; or null if none has loaded them.
const Seat* ReferenceSeat(const Roster& roster);

// Marks the seats beyond `max` as surplus, members last.
void MarkSurplus(int max, Roster& roster);

// "cpu" or "cuda". Workers of different kinds cannot form a group.
std::string_view DeviceKind(std::string_view device);

}  // namespace muster
