#include "common/protocol/packed_generation.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace muster {
namespace {

using Member = stored::v1::Generation::Member;
using MemberRun = stored::v1::Generation::MemberRun;

// The longest pattern of members that is looked for. A longer one costs a few runs each time.
constexpr int kMaxDistance = 256;
constexpr int kMaxMembers = 1 << 20;

// A difference has its sign in the lowest bit, since a negative int32 takes ten bytes.
int32_t ToDifference(int32_t number, int32_t base) {
  const uint32_t difference = static_cast<uint32_t>(number) - static_cast<uint32_t>(base);
  return static_cast<int32_t>((difference << 1) ^ (0U - (difference >> 31)));
}

int32_t FromDifference(int32_t difference, int32_t base) {
  const auto bits = static_cast<uint32_t>(difference);
  return static_cast<int32_t>(static_cast<uint32_t>(base) + ((bits >> 1) ^ (0U - (bits & 1))));
}

// Replaces each shard and partition of `member` with `convert` of it and of the number in the same
// place in `previous`. A number that has no such partner stays as it is.
void ConvertNumbers(Member& member, const Member& previous, int32_t (*convert)(int32_t, int32_t)) {
  for (int at = 0; at < std::min(member.holdings_size(), previous.holdings_size()); ++at) {
    stored::v1::Holding& holding = *member.mutable_holdings(at);
    holding.set_shard(convert(holding.shard(), previous.holdings(at).shard()));
  }
  for (int at = 0; at < std::min(member.partitions_size(), previous.partitions_size()); ++at) {
    member.set_partitions(at, convert(member.partitions(at), previous.partitions(at)));
  }
  for (int at = 0; at < std::min(member.held_size(), previous.held_size()); ++at) {
    member.set_held(at, convert(member.held(at), previous.held(at)));
  }
}

// Returns the longest run from `start` on that repeats earlier kinds, and may have no member.
MemberRun LongestRepeat(const std::vector<size_t>& kinds, int start) {
  MemberRun run;
  const auto first = kinds.begin() + start;
  for (int distance = 1; distance <= std::min(start, kMaxDistance); ++distance) {
    const auto repeats = std::mismatch(first, kinds.end(), first - distance).first - first;
    if (repeats <= run.repeats()) continue;
    run.set_repeats(static_cast<int>(repeats));
    run.set_distance(distance);
  }
  return run;
}

}  // namespace

stored::v1::Generation PackGeneration(stored::v1::Generation generation) {
  google::protobuf::RepeatedPtrField<Member> differences;
  differences.Swap(generation.mutable_members());
  // Members whose differences are equal are of one kind.
  std::map<std::string, size_t> kind_of;
  std::vector<size_t> kinds(differences.size());
  // From the back, so that each member's predecessor still has its own numbers.
  for (int rank = differences.size() - 1; rank >= 0; --rank) {
    Member& member = differences[rank];
    member.clear_seat();
    member.clear_worker();
    if (rank > 0) ConvertNumbers(member, differences[rank - 1], ToDifference);
    kinds[rank] = kind_of.try_emplace(member.SerializeAsString(), kind_of.size()).first->second;
  }
  for (int rank = 0; rank < differences.size();) {
    MemberRun run = LongestRepeat(kinds, rank);
    if (run.repeats() == 0) {
      run = LongestRepeat(kinds, rank + 1);
      *run.mutable_difference() = differences[rank++];
    }
    rank += run.repeats();
    *generation.add_member_runs() = std::move(run);
  }
  return generation;
}

absl::Status UnpackGeneration(int64_t own_seat, stored::v1::Generation& generation) {
  const auto damaged = [] { return absl::DataLossError("the plan's list of members is damaged"); };
  std::vector<const Member*> differences;
  for (const MemberRun& run : generation.member_runs()) {
    if (run.has_difference()) differences.push_back(&run.difference());
    if (run.repeats() == 0) continue;
    if (run.repeats() < 0 || run.repeats() > kMaxMembers - std::ssize(differences) ||
        run.distance() < 1 || run.distance() > std::ssize(differences)) {
      return damaged();
    }
    for (int left = run.repeats(); left > 0; --left) {
      differences.push_back(differences[differences.size() - run.distance()]);
    }
  }
  const int own_rank = generation.own_rank();
  if (own_rank < 0 || own_rank >= std::ssize(differences)) return damaged();

  generation.clear_members();
  const Member* previous = &Member::default_instance();
  for (const Member* difference : differences) {
    Member& member = *generation.add_members() = *difference;
    ConvertNumbers(member, *previous, FromDifference);
    previous = &member;
  }
  generation.mutable_members(own_rank)->set_seat(own_seat);
  generation.clear_member_runs();
  generation.clear_own_rank();
  return absl::OkStatus();
}

}  // namespace muster
