#pragma once

#include <cstdint>
#include <map>

#include "worker/base/phase_clock.h"
#include "worker/data/order/lanes.h"
#include "worker/model/executor/node_call.h"
#include "worker/model/executor/node_observer.h"
#include "worker/model/sketch/sketch_plan.h"

namespace muster {

// Forms the order server's vectors on one device, during the ordinary passes. The rows of a pair
// are subtracted within one product, so no gradient of a single row is built.
class Sketcher final : public NodeObserver {
 public:
  Sketcher(const Graph& graph, const SketchPlan* plan, at::Device device, OrderLink* link,
           PhaseClock* clock);

  // Call this before a forward pass over these places in the step's batch.
  void BeginPass(const LaneStep& step, Range pass);
  // Posts the pass's vectors. Call it after the backward pass.
  void EndPass();

  int WatchedInput(const Node& node) const override;
  OnGradient Observe(const Node& node, const at::Tensor& input) override;

 private:
  // The convolution with another weight, and no bias.
  struct Filter {
    Filter(const Graph& graph, Node convolution, at::Device device);

    Node node;
    NodeCall call;
  };

  // A factor is [rows, positions, width].
  at::Tensor ByRows(const at::Tensor& values, const GradientProbe& probe, int64_t width) const;
  at::Tensor InputFactor(const Node& node, const GradientProbe& probe, const at::Tensor& input);
  // Regroups a factor as [units, positions of all their rows, width].
  at::Tensor ByUnits(const at::Tensor& factor, bool with_signs) const;
  void Add(const GradientProbe& probe, const at::Tensor& of_input, const at::Tensor& gradient);

  const Graph& graph_;
  const SketchPlan* plan_;
  at::Device device_;
  OrderLink* link_;
  PhaseClock* clock_;
  // Copies of the plan's slots, on this device.
  std::map<int, SketchSlot> slots_;
  std::map<const Node*, Filter> filters_;

  protocol::v1::Chunk chunk_;
  std::vector<Unit> units_;
  // For each unit, its rows in the pass, and their signs. A missing row has the sign 0. The first
  // is undefined if they are just all rows in order.
  at::Tensor rows_;
  at::Tensor signs_;
  at::Tensor vectors_;
};

}  // namespace muster
