#pragma once

#include <bit>
#include <cstdint>

#include "muster/stored/v1/job_record.pb.h"

namespace muster::simulation {

// A training state reduced to a hash of every step that made it.
struct State {
  int64_t step = 0;
  uint64_t hash = 0;

  State After(const google::protobuf::RepeatedPtrField<stored::v1::RateChange>& rates) const {
    double rate = 0;
    for (const auto& change : rates) rate = change.step() <= step ? change.learning_rate() : rate;
    return {step + 1,
            (std::rotl(hash, 17) ^ std::bit_cast<uint64_t>(rate)) * 0x9e3779b97f4a7c15 + 1};
  }
  bool operator==(const State&) const = default;
};

}  // namespace muster::simulation
