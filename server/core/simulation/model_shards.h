#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "server/core/simulation/model_state.h"

namespace muster::simulation {

// A worker's shards, each reduced to the state that it is a part of.
struct ModelShards {
  struct Shard {
    stored::v1::Holding holding;
    State state;
  };

  // Which of `shards` the worker of this rank should have.
  static std::set<int> Placed(int rank, int shards, bool redundancy) {
    if (rank >= shards) return {};
    return {rank, redundancy ? (rank + shards - 1) % shards : rank};
  }

  void Add(int64_t cut, int shards, const std::set<int>& indices, State state) {
    for (const int index : indices) {
      Shard& shard = held.emplace_back(stored::v1::Holding(), state);
      shard.holding.set_cut(cut);
      shard.holding.set_shards(shards);
      shard.holding.set_shard(index);
    }
  }

  void KeepOnly(int64_t cut) {
    std::erase_if(held, [&](const Shard& shard) { return shard.holding.cut() != cut; });
  }

  // Applies the gradient that they hold. Without one, they become garbage.
  void Advance() {
    for (Shard& shard : held) shard.state = next.value_or(State{.step = -1});
  }

  std::vector<Shard> held;
  // Where the summed gradient that they hold leads.
  std::optional<State> next;
};

}  // namespace muster::simulation
