#include "worker/model/sketch/sketcher.h"

#include <array>
#include <ranges>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace muster {
namespace {

// Far below the limit of a message.
constexpr int64_t kChunkFloats = 1 << 18;

// Neither autograd nor autocast, whatever the node around it uses.
struct PlainArithmetic {
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
};

Node WithOwnValues(Node node) {
  node.arguments[0] = Argument::Of(0);
  node.arguments[1] = Argument::Of(1);
  node.arguments[2] = Argument();
  node.results = {{2}};
  node.region = {};
  return node;
}

}  // namespace

Sketcher::Filter::Filter(const Graph& graph, Node convolution, at::Device device)
    : node(WithOwnValues(std::move(convolution))), call(graph, &node, {.device = device}) {}

Sketcher::Sketcher(const Graph& graph, const SketchPlan* plan, at::Device device, OrderLink* link,
                   PhaseClock* clock)
    : graph_(graph),
      plan_(plan),
      device_(device),
      link_(link),
      clock_(clock),
      slots_(plan->slots),
      vectors_(at::empty({0}, at::TensorOptions(device).dtype(at::kFloat))) {
  for (SketchSlot& slot : slots_ | std::views::values) {
    slot.left.MoveTo(device);
    slot.right.MoveTo(device);
  }
}

void Sketcher::BeginPass(const LaneStep& step, Range pass) {
  const PhaseClock::Scope timed(*clock_, PhaseClock::kOrdering);
  const LaneShape& shape = *step.shape;
  chunk_.set_lane(step.lane);
  chunk_.set_epoch(step.epoch);
  chunk_.set_step(step.step);
  chunk_.set_first(pass.begin);
  chunk_.set_rows(pass.size());
  units_ = UnitsOf(shape, chunk_.step(), chunk_.first(), chunk_.rows());
  const int64_t width = RowsPerSign(shape);
  const int64_t count = std::ssize(units_);
  const at::Tensor rows = at::empty({count * width}, at::kLong);
  const at::Tensor signs = at::empty({count, width, 1, 1}, at::kFloat);
  auto* row = rows.mutable_data_ptr<int64_t>();
  auto* sign = signs.mutable_data_ptr<float>();
  bool in_order = count * width == chunk_.rows();
  for (const Unit& unit : units_) {
    in_order &= unit.rows == width;
    *row++ = unit.place - chunk_.first();
    *sign++ = unit.is_second ? -1 : 1;
    if (width == 1) continue;
    *row++ = unit.place - chunk_.first() + unit.rows - 1;
    *sign++ = unit.rows == 2 ? -1 : 0;
  }
  rows_ = in_order ? at::Tensor() : rows.to(device_);
  signs_ = signs.to(device_);
  vectors_.resize_({count, plan_->length}).zero_();
}

void Sketcher::EndPass() {
  const PhaseClock::Scope timed(*clock_, PhaseClock::kOrdering);
  const at::Tensor on_host = vectors_.cpu();
  const auto* bytes = static_cast<const char*>(on_host.const_data_ptr());
  const int64_t vector_bytes = plan_->length * int64_t{sizeof(float)};
  const int64_t most = std::max<int64_t>(kChunkFloats / plan_->length, 1);
  const int64_t count = std::ssize(units_);
  // Rows without a unit must be named too, or the server would wait for them.
  for (int64_t first = 0; first == 0 || first < count; first += most) {
    const int64_t end = std::min(first + most, count);
    protocol::v1::Chunk piece = chunk_;
    if (first > 0) piece.set_first(units_[first].place);
    piece.set_rows((end < count ? units_[end].place : chunk_.first() + chunk_.rows()) -
                   piece.first());
    piece.set_values(std::string_view(bytes + first * vector_bytes, (end - first) * vector_bytes));
    link_->Post(std::move(piece));
  }
}

int Sketcher::WatchedInput(const Node& node) const {
  const auto found = plan_->probes.find(&node);
  return found == plan_->probes.end() ? kNoValue : found->second.input;
}

at::Tensor Sketcher::ByRows(const at::Tensor& values, const GradientProbe& probe,
                            int64_t width) const {
  if (probe.kind == GradientProbe::Kind::kConvolution) {
    return values.flatten(2).transpose(1, 2).reshape({chunk_.rows(), -1, width});
  }
  return probe.rows_last ? values.reshape({-1, chunk_.rows(), width}).transpose(0, 1)
                         : values.reshape({chunk_.rows(), -1, width});
}

at::Tensor Sketcher::InputFactor(const Node& node, const GradientProbe& probe,
                                 const at::Tensor& input) {
  const SketchSlot& slot = slots_.at(probe.weight);
  if (probe.kind == GradientProbe::Kind::kEmbedding) {
    const at::Tensor ids = input.reshape(-1).to(at::kLong);
    const at::Tensor factor = slot.left.Rows(ids);
    const double padding = node.Number("padding_idx").value_or(-1);
    if (padding >= 0) factor.mul_(ids.ne(static_cast<int64_t>(padding)).unsqueeze(1));
    return ByRows(factor, probe, slot.left.to());
  }
  const at::Tensor values = input.to(at::kFloat);
  if (probe.kind == GradientProbe::Kind::kConvolution) {
    // Projecting every patch is a convolution with the projection's columns as its filters.
    std::vector<int64_t> shape = graph_.tensors[probe.weight].shape;
    shape.front() = slot.right.to();
    const at::Tensor columns =
        slot.right.Rows(at::arange(slot.right.from(), at::TensorOptions(device_).dtype(at::kLong)))
            .t();
    std::array<c10::IValue, 3> frame = {values, columns.reshape(shape)};
    filters_.try_emplace(&node, graph_, node, device_)
        .first->second.call.Run(frame, /*with_gradient=*/false, /*random_key=*/{});
    return ByRows(frame[2].toTensor(), probe, slot.right.to());
  }
  const Projection& projection = probe.kind == GradientProbe::Kind::kAddmm ? slot.left : slot.right;
  return ByRows(projection.Apply(values), probe, projection.to());
}

at::Tensor Sketcher::ByUnits(const at::Tensor& factor, bool with_signs) const {
  const at::Tensor chosen = rows_.defined() ? factor.index_select(0, rows_) : factor;
  const at::Tensor apart = chosen.reshape({signs_.size(0), signs_.size(1), -1, factor.size(2)});
  return (with_signs ? apart.mul(signs_) : apart).flatten(1, 2);
}

NodeObserver::OnGradient Sketcher::Observe(const Node& node, const at::Tensor& input) {
  if (units_.empty()) return [](const at::Tensor& /*gradient*/) {};
  const PhaseClock::Scope timed(*clock_, PhaseClock::kOrdering);
  const PlainArithmetic plain;
  const GradientProbe& probe = plan_->probes.at(&node);
  at::Tensor of_input;
  if (probe.weight != kNoValue) {
    // The signs make a copy, which no later node can overwrite.
    of_input = ByUnits(InputFactor(node, probe, input), /*with_signs=*/true);
  }
  return [this, &probe, of_input](const at::Tensor& gradient) { Add(probe, of_input, gradient); };
}

void Sketcher::Add(const GradientProbe& probe, const at::Tensor& of_input,
                   const at::Tensor& gradient) {
  const PhaseClock::Scope timed(*clock_, PhaseClock::kOrdering);
  const PlainArithmetic plain;
  const auto add = [&](const SketchSlot& slot, const at::Tensor& values) {
    vectors_.narrow(1, slot.offset, slot.size()).add_(values.flatten(1));
  };
  const bool input_is_left =
      probe.kind == GradientProbe::Kind::kAddmm || probe.kind == GradientProbe::Kind::kEmbedding;
  const int64_t width = probe.weight == kNoValue
                            ? graph_.tensors[probe.bias].shape[0]
                            : graph_.tensors[probe.weight].shape[input_is_left ? 1 : 0];
  const at::Tensor factor = ByRows(gradient.to(at::kFloat), probe, width);
  if (probe.weight != kNoValue) {
    const SketchSlot& slot = slots_.at(probe.weight);
    const at::Tensor of_output =
        ByUnits((input_is_left ? slot.right : slot.left).Apply(factor), /*with_signs=*/false);
    add(slot, input_is_left ? of_input.transpose(1, 2).bmm(of_output)
                            : of_output.transpose(1, 2).bmm(of_input));
  }
  if (probe.bias != kNoValue) {
    const SketchSlot& slot = slots_.at(probe.bias);
    const at::Tensor of_rows = factor.size(1) == 1 ? factor : factor.sum(1, /*keepdim=*/true);
    add(slot, ByUnits(slot.left.Apply(of_rows), /*with_signs=*/true).sum(1));
  }
}

}  // namespace muster
