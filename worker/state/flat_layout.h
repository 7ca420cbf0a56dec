#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/model/graph/graph.h"

namespace muster {

// The schema of a job's trained state. That state is a few slots, which are flat vectors with one
// float for each weight: the weights themselves, the optimizer's moments, the outer
// optimizer's, and the weights' moving average.
//
// In each slot a parameter starts at a cache line, in the order of the layers that first use them.
// So a backward pass finishes a slot from its end.
class FlatLayout {
 public:
  // Says where one trained parameter lies in each slot.
  struct Entry {
    Range values() const { return {range.begin, range.begin + size}; }

    // The parameter's index among the graph's tensors.
    int tensor = 0;
    int layer = 0;
    int64_t size = 0;
    // The range includes the padding behind the parameter.
    Range range;
  };

  struct Options {
    std::vector<std::string> moment_names;
    bool has_outer_momentum = false;
    bool has_average = false;
    bool shards_frozen = false;
  };

  FlatLayout(const Graph* graph, Options options);

  // Lays out the frozen weights that go into shards, and is empty unless `shards_frozen`. They keep
  // their own types: its one slot has their bytes, which travel as floats.
  const FlatLayout& frozen() const { return *frozen_; }

  const Graph& graph() const { return *graph_; }
  // Slot 0 has the weights. A step changes it and the moments, which follow it.
  int step_slots() const { return 1 + static_cast<int>(options_.moment_names.size()); }
  // These two come after those, if the job has them.
  std::optional<int> outer_momentum_slot() const {
    return options_.has_outer_momentum ? std::optional(step_slots()) : std::nullopt;
  }
  std::optional<int> average_slot() const {
    return options_.has_average ? std::optional(slots() - 1) : std::nullopt;
  }
  int slots() const {
    return step_slots() + (options_.has_outer_momentum ? 1 : 0) + (options_.has_average ? 1 : 0);
  }
  int64_t size() const { return offsets_.back(); }
  std::span<const Entry> entries() const { return entries_; }
  // These two give the parameters that `layer` is the first to use, and where they lie.
  std::span<const Entry> EntriesOf(int layer) const;
  Range RangeOf(int layer) const;

  // A view of `flat` in the shape of each parameter, by its first name.
  TensorsByName Views(const at::Tensor& flat) const;
  // Like Views, for the entries of one layer, in a tensor that starts where they do.
  TensorsByName LayerViews(int layer, const at::Tensor& values) const;
  // A view of the entry's own floats, in its tensor's shape and type.
  at::Tensor ViewOf(const Entry& entry, const at::Tensor& values) const;
  // Returns the names that files give to the entry's part of a slot.
  std::vector<std::string> NamesOf(const Entry& entry, int slot) const;

 private:
  // Has the weights of that role, or none.
  FlatLayout(std::optional<TensorRole> role, const Graph* graph);

  const Graph* graph_;
  std::shared_ptr<const FlatLayout> frozen_;
  Options options_;
  std::vector<Entry> entries_;
  // For each layer and one more, its first entry and the offset of that.
  std::vector<size_t> first_entries_;
  std::vector<int64_t> offsets_;
};

}  // namespace muster
