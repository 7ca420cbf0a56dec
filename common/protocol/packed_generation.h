// A generation as it travels in plans. Every member gets it, so a list of all members would make a
// regrouping's bytes grow with the square of the workers. But neighbours mostly differ in the same
// way, as in holding the next shard, and so a few runs describe any number of them.
#pragma once

#include <cstdint>

#include <absl/status/status.h>

#include "muster/stored/v1/job_record.pb.h"

namespace muster {

// Returns the generation with `member_runs` in place of `members`, whose names and seats are left
// out. Every other field is kept, whether or not this code knows it. The caller adds `own_rank`.
stored::v1::Generation PackGeneration(stored::v1::Generation generation);

// Brings `members` back. None has a name, and only the receiver has a seat, which is `own_seat`.
// After an error, which means that the runs or the rank make no sense, `generation` is garbage.
absl::Status UnpackGeneration(int64_t own_seat, stored::v1::Generation& generation);

}  // namespace muster
