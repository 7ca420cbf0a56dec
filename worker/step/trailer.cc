#include "worker/step/trailer.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include "worker/base/slice.h"

namespace muster {
namespace {

using enum kernels::TrailerSlot;

using Buffers = std::span<const Executor::Buffer>;

// The floating buffers, one after another; undefined if there are none.
at::Tensor Joined(Buffers buffers, at::Tensor Executor::Buffer::* which) {
  std::vector<at::Tensor> flat;
  for (const Executor::Buffer& buffer : buffers) {
    if (buffer.original.is_floating_point()) flat.push_back((buffer.*which).reshape(-1));
  }
  return flat.empty() ? at::Tensor() : at::cat(flat).to(at::kFloat);
}

// Hands out the trailer's stretches behind the slots, in order: for the floating buffers, their
// weighted values and whether each has changed; then the change of each of the others.
class Cursor {
 public:
  explicit Cursor(at::Tensor values) : values_(std::move(values)) {}

  at::Tensor Next(const at::Tensor& like) {
    const int64_t begin = std::exchange(end_, end_ + like.numel());
    return Slice(values_, {begin, end_}).view(like.sizes());
  }

 private:
  at::Tensor values_;
  int64_t end_ = kTrailerSlots;
};

}  // namespace

int64_t Trailer::SizeFor(const DeviceContext& context) {
  int64_t size = kTrailerSlots;
  for (const GraphTensor& tensor : context.workload.model.training.tensors) {
    if (tensor.role != TensorRole::kBuffer || context.keeps_own_buffers) continue;
    size += c10::multiply_integers(tensor.shape) * (at::isFloatingType(tensor.type) ? 2 : 1);
  }
  return WholeLines(size);
}

Trailer::Trailer(const DeviceContext* context, at::Tensor values)
    : context_(context),
      values_(std::move(values)),
      slots_(Slice(values_, {0, kTrailerSlots})),
      loss_{values_[kLoss], values_[kCount]},
      non_finite_(values_[kNonFinite]),
      own_non_finite_(context->collective.size() > 1 ? non_finite_.clone() : non_finite_),
      on_host_(at::zeros({kTrailerSlots}, at::kFloat)) {}

void Trailer::Begin() {
  slots_.zero_();
  has_buffers_ = false;
}

void Trailer::AddLoss(std::span<Value* const> outputs, const Batch& batch, Host host) {
  context_->workload.training_loss->Add(outputs, batch, loss_, host);
}

void Trailer::CheckFinite(const at::Tensor& gradient) {
  context_->backend.FlagNonFinite(gradient.const_data_ptr<float>(), gradient.numel(),
                                  non_finite_.mutable_data_ptr<float>());
}

void Trailer::EndShare(Executor& executor, double share) {
  AddBuffers(executor.buffers(), share);
  executor.BeginStep();
}

void Trailer::End(std::span<const Executor::Buffer> buffers, double share) {
  CheckFinite(slots_);
  context_->keeps_own_buffers ? KeepOwnBuffers(buffers) : AddBuffers(buffers, share);
  if (own_non_finite_.is_same(non_finite_)) return;
  own_non_finite_.copy_(non_finite_);
}

// A recorded step has an executor of its own, so the values cannot be read from the engine's later.
void Trailer::KeepOwnBuffers(std::span<const Executor::Buffer> buffers) {
  for (size_t index = 0; const auto& [original, working] : buffers) {
    if (index == own_buffers_.size()) own_buffers_.push_back(working.new_empty(working.sizes()));
    own_buffers_[index++].copy_(working);
    // One that stays infinite or NaN has not changed, and is no fault.
    if (!working.is_floating_point()) continue;
    non_finite_.add_(working.isfinite().logical_not().logical_and(original.isfinite()).any());
  }
}

void Trailer::AddBuffers(std::span<const Executor::Buffer> buffers, double share) {
  const bool first = !std::exchange(has_buffers_, true);
  const auto add = [&](const at::Tensor& sum, const at::Tensor& part) {
    first ? sum.copy_(part) : sum.add_(part);
  };
  Cursor cursor(values_);
  if (const at::Tensor working = Joined(buffers, &Executor::Buffer::working); working.defined()) {
    const at::Tensor original = Joined(buffers, &Executor::Buffer::original);
    // By their bits, since one that stays infinite or NaN has not changed, and is no fault.
    const at::Tensor changed = working.view(at::kInt).ne(original.view(at::kInt));
    CheckFinite(working.masked_fill(changed.logical_not(), 0));
    add(cursor.Next(working), share > 0 ? working.mul(share) : working.new_zeros({}));
    add(cursor.Next(working), changed);
  }
  for (const auto& [original, working] : buffers) {
    if (working.is_floating_point() || !first) continue;
    const at::Tensor change =
        cursor.Next(working).copy_(working.to(at::kLong).sub(original.to(at::kLong)));
    if (context_->collective.rank() != 0) change.zero_();
  }
}

void Trailer::Raise(StopSaveFlags flags) {
  if (flags.stop) values_[kStop].fill_(1);
  if (flags.save) values_[kSave].fill_(1);
}

Trailer::Slots Trailer::Read(std::span<const at::Tensor> parts) const {
  Slots sum{};
  for (const at::Tensor& part : parts) {
    const at::Tensor& readable =
        part.device() == on_host_.device() ? part : on_host_.copy_(Slice(part, {0, kTrailerSlots}));
    const auto* slots = readable.const_data_ptr<float>();
    for (size_t slot = 0; slot < kTrailerSlots; ++slot) sum[slot] += slots[slot];
  }
  return sum;
}

void Trailer::ApplyBufferChanges(std::span<const Executor::Buffer> buffers,
                                 std::span<const at::Tensor> parts) const {
  if (buffers.empty() || !context_->keeps_state()) return;
  if (context_->keeps_own_buffers) {
    for (size_t at = 0; at < buffers.size(); ++at) buffers[at].original.copy_(own_buffers_[at]);
    return;
  }
  const Range whole{0, values_.numel()};
  at::Tensor sum = Slice(parts.front(), whole);
  for (const at::Tensor& part : parts.subspan(1)) sum = sum.add(Slice(part, whole));
  Cursor cursor(sum);
  at::Tensor merged = Joined(buffers, &Executor::Buffer::original);
  if (merged.defined()) {
    // Rounding must not move what no device has changed.
    const at::Tensor mean = cursor.Next(merged);
    merged = mean.where(cursor.Next(merged).gt(0), merged);
  }
  int64_t end = 0;
  for (const auto& [original, working] : buffers) {
    if (original.is_floating_point()) {
      const int64_t begin = std::exchange(end, end + original.numel());
      original.copy_(Slice(merged, {begin, end}).view(original.sizes()));
    } else {
      original.copy_(original.to(at::kLong).add(cursor.Next(original).to(at::kLong)));
    }
  }
}

void Trailer::QueueBufferChanges(std::span<const Executor::Buffer> buffers,
                                 const at::Tensor& held) const {
  for (size_t at = 0; at < own_buffers_.size(); ++at) {
    own_buffers_[at].copy_(buffers[at].original.where(held, own_buffers_[at]));
  }
  // A trailer of zeros changes no buffer.
  ApplyBufferChanges(buffers, {&values_.masked_fill_(held, 0), 1});
}

}  // namespace muster
