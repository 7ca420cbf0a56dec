#include "worker/strategy/trailer.h"

#include <array>

#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include "worker/collective/combine.h"
#include "worker/device/catch_errors.h"

namespace muster {
namespace {

// Floats count exactly up to the
// largest batch_size.
enum Slot : uint8_t { kCount, kStop, kSave, kLoss, kNonFinite, kSlots };

}  // namespace

int64_t Trailer::SizeFor(const Graph& graph) {
  int64_t size = kSlots;
  for (const GraphTensor& tensor : graph.tensors) {
    if (tensor.role == TensorRole::kBuffer) size += c10::multiply_integers(tensor.shape);
  }
  return WholeLines(size);
}

Trailer::Trailer(const DeviceContext* context, at::Tensor values)
    : context_(context),
      values_(std::move(values)),
      slots_(Slice(values_, {0, kSlots})),
      loss_(values_[kLoss]),
      non_finite_(values_[kNonFinite]),
      own_non_finite_(non_finite_.clone()),
      on_host_(at::zeros({kSlots}, at::kFloat)) {}

void Trailer::Begin(const StepRequest& request) {
  count_ = 0;
  const std::span<float> slots(on_host_.mutable_data_ptr<float>(), kSlots);
  std::ranges::fill(slots, 0);
  slots[kStop] = request.stop ? 1 : 0;
  slots[kSave] = request.save ? 1 : 0;
  slots_.copy_(on_host_);
}

void Trailer::AddLoss(std::span<Value* const> outputs, const Batch& batch) {
  BlameModel([] { return "the loss"; },
             [&] {
               const LossSum loss = context_->workload.loss->Sum(outputs, batch);
               loss_.add_(loss.sum);
               count_ += loss.count;
             });
}

void Trailer::CheckFinite(const at::Tensor& gradient) {
  context_->backend.FlagNonFinite(gradient.const_data_ptr<float>(), gradient.numel(),
                                  non_finite_.mutable_data_ptr<float>());
}

void Trailer::End(std::span<const Executor::Buffer> buffers, double share) {
  Slice(values_, {kCount, kCount + 1}).fill_(count_);
  int64_t end = kSlots;
  for (const auto& [original, working] : buffers) {
    const int64_t begin = std::exchange(end, end + working.numel());
    at::Tensor change = Slice(values_, {begin, end}).view(working.sizes());
    if (working.is_floating_point()) {
      change.copy_(working).sub_(original).mul_(share);
    } else if (context_->collective.rank() == 0) {
      change.copy_(working.to(at::kLong).sub(original.to(at::kLong)));
    } else {
      change.zero_();
    }
  }
  CheckFinite(values_);
  own_non_finite_.copy_(non_finite_);
}

Trailer::Totals Trailer::Read(std::span<const at::Tensor> parts) const {
  std::array<double, kSlots> sum{};
  for (const at::Tensor& part : parts) {
    const auto* slots = on_host_.copy_(Slice(part, {0, kSlots})).const_data_ptr<float>();
    for (size_t slot = 0; slot < kSlots; ++slot) sum[slot] += slots[slot];
  }
  return {.loss = sum[kLoss] / sum[kCount],
          .count = sum[kCount],
          .non_finite = sum[kNonFinite] > 0,
          .stop = sum[kStop] > 0,
          .save = sum[kSave] > 0};
}

void Trailer::ApplyBufferChanges(std::span<const Executor::Buffer> buffers,
                                 std::span<const at::Tensor> parts) const {
  if (buffers.empty() || !context_->keeps_state()) return;
  const Range whole{0, values_.numel()};
  at::Tensor sum = Slice(parts.front(), whole);
  for (const at::Tensor& part : parts.subspan(1)) sum = sum.add(Slice(part, whole));
  int64_t end = kSlots;
  for (const auto& [original, working] : buffers) {
    const int64_t begin = std::exchange(end, end + original.numel());
    const at::Tensor change = Slice(sum, {begin, end}).view(original.sizes());
    if (original.is_floating_point()) {
      original.add_(change);
    } else {
      original.copy_(original.to(at::kLong).add(change.to(at::kLong)));
    }
  }
}

}  // namespace muster
