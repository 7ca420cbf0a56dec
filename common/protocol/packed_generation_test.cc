#include "common/protocol/packed_generation.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <random>

#include <google/protobuf/unknown_field_set.h>

#include "common/testing/status_matchers.h"

namespace muster {
namespace {

using stored::v1::Generation;
using Describe = std::function<void(int rank, Generation::Member&)>;

Generation GenerationOf(int size, const Describe& describe) {
  Generation generation;
  generation.set_number(3);
  for (int rank = 0; rank < size; ++rank) {
    Generation::Member& member = *generation.add_members();
    member.set_seat(1 + (rank * 7919 % 10007));
    member.set_worker("node-" + std::to_string(rank));
    member.set_devices(1);
    describe(rank, member);
  }
  return generation;
}

void Hold(Generation::Member& member, int shard, int shards) {
  stored::v1::Holding& holding = *member.add_holdings();
  holding.set_cut(2);
  holding.set_shards(shards);
  holding.set_shard(shard);
}

// Checks what the member of that rank receives, and returns how many bytes it took.
size_t ExpectRoundTrip(Generation generation, int own_rank) {
  Generation packed = PackGeneration(generation);
  packed.set_own_rank(own_rank);
  Generation received;
  EXPECT_TRUE(received.ParseFromString(packed.SerializeAsString()));
  EXPECT_THAT(UnpackGeneration(generation.members(own_rank).seat(), received), IsOk());
  for (int rank = 0; rank < generation.members_size(); ++rank) {
    generation.mutable_members(rank)->clear_worker();
    if (rank != own_rank) generation.mutable_members(rank)->clear_seat();
  }
  EXPECT_TRUE(received.SerializeAsString() == generation.SerializeAsString());
  return packed.ByteSizeLong();
}

TEST(PackedGeneration, AnyGenerationComesBackWithFieldsThatAreNotKnown) {
  constexpr int kUnknownField = 1000;
  for (int seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
    const int period = 1 + below(9);
    const int one_in = 1 + below(60);
    const auto or_odd = [&](int usual) {
      if (below(one_in) != 0) return usual;
      const int limit = std::numeric_limits<int>::max();
      return std::array{below(50), -below(50), limit, -limit - 1}.at(below(4));
    };
    const auto count = [&](int usual) { return below(one_in) == 0 ? below(4) : usual; };
    const int lists = below(3);
    Generation generation = GenerationOf(1 + below(80), [&](int rank, Generation::Member& member) {
      member.set_devices(or_odd(2));
      member.set_behind(below(one_in) == 0);
      for (int left = count(lists); left > 0; --left)
        Hold(member, or_odd((rank + left) % period), period);
      for (int left = count(lists); left > 0; --left) member.add_partitions(or_odd(rank / period));
      for (int left = count(lists); left > 0; --left) member.add_held(or_odd((2 * rank) + left));
      if (count(0) > 0) member.mutable_unknown_fields()->AddVarint(kUnknownField, below(2));
      if (count(0) > 0 && member.holdings_size() > 0) {
        member.mutable_holdings(0)->mutable_unknown_fields()->AddVarint(kUnknownField, rank);
      }
    });
    generation.set_donor(below(2));
    generation.mutable_spec()->set_name("job");
    generation.mutable_unknown_fields()->AddLengthDelimited(kUnknownField, "from a later release");
    ExpectRoundTrip(generation, below(generation.members_size()));
  }
}

TEST(PackedGeneration, UsualLayoutsTakeAsManyBytesForAnyNumberOfWorkers) {
  const auto bytes = [](int size) {
    const std::vector<Describe> layouts = {
        // Replicas, of which some have just joined.
        [&](int rank, auto& member) { member.set_behind(rank >= size * 9 / 10); },
        // Shards with a copy at the neighbour, after one worker in the middle was lost.
        [&](int rank, auto& member) {
          const int shard = rank < size / 2 ? rank : rank + 1;
          Hold(member, shard, size + 1);
          Hold(member, (shard + size) % (size + 1), size + 1);
        },
        // Two partitions for each worker.
        [&](int rank, auto& member) {
          for (const int partition : {2 * rank, (2 * rank) + 1}) {
            member.add_held(partition);
            member.add_partitions(partition);
          }
        },
        // Eight workers share each partition, and hold a shard each.
        [&](int rank, auto& member) {
          Hold(member, rank % 8, 8);
          member.add_held(rank / 8);
          member.add_partitions(rank / 8);
        }};
    std::vector<size_t> sizes(layouts.size());
    std::ranges::transform(layouts, sizes.begin(), [&](const Describe& layout) {
      return ExpectRoundTrip(GenerationOf(size, layout), /*own_rank=*/1);
    });
    return sizes;
  };
  // At both sizes, each count takes two bytes.
  const std::vector<size_t> sizes = bytes(2000);
  EXPECT_EQ(bytes(8000), sizes);
  EXPECT_THAT(sizes, testing::Each(testing::Lt(200)));
}

TEST(PackedGeneration, RefusesRunsAndRanksThatMakeNoSense) {
  const std::vector<std::function<void(Generation&)>> changes = {
      [](Generation& packed) { packed.set_own_rank(5); },
      [](Generation& packed) { packed.set_own_rank(-1); },
      [](Generation& packed) { packed.clear_member_runs(); },
      [](Generation& packed) { packed.mutable_member_runs(0)->clear_difference(); },
      [](Generation& packed) { packed.mutable_member_runs(0)->set_distance(0); },
      [](Generation& packed) { packed.mutable_member_runs(0)->set_distance(2); },
      [](Generation& packed) { packed.mutable_member_runs(0)->set_repeats(-1); },
      [](Generation& packed) { packed.mutable_member_runs(0)->set_repeats(1 << 30); }};
  for (const auto& change : changes) {
    Generation packed = PackGeneration(GenerationOf(5, [](int /*rank*/, auto& /*member*/) {}));
    change(packed);
    EXPECT_THAT(UnpackGeneration(1, packed), FailsWith("damaged"));
  }
}

}  // namespace
}  // namespace muster
