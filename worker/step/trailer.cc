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

int64_t Trailer::SizeFor(const Graph& graph) {
  int64_t size = kTrailerSlots;
  for (const GraphTensor& tensor : graph.tensors) {
    if (tensor.role != TensorRole::kBuffer) continue;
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
      own_non_finite_(non_finite_.clone()),
      on_host_(at::zeros({kTrailerSlots}, at::kFloat)) {}

void Trailer::Begin() {
  slots_.zero_();
  has_buffers_ = false;
}

void Trailer::AddLoss(std::span<Value* const> outputs, const Batch& batch, Host host) {
  context_->workload.loss->Add(outputs, batch, loss_, host);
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
  AddBuffers(buffers, share);
  own_non_finite_.copy_(non_finite_);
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

void Trailer::Raise(const StepRequest& request) {
  if (request.stop) values_[kStop].fill_(1);
  if (request.save) values_[kSave].fill_(1);
}

Trailer::Slots Trailer::Read(std::span<const at::Tensor> parts) const {
  Slots sum{};
  for (const at::Tensor& part : parts) {
    const auto* slots = on_host_.copy_(Slice(part, {0, kTrailerSlots})).const_data_ptr<float>();
    for (size_t slot = 0; slot < kTrailerSlots; ++slot) sum[slot] += slots[slot];
  }
  return sum;
}

void Trailer::ApplyBufferChanges(std::span<const Executor::Buffer> buffers,
                                 std::span<const at::Tensor> parts) const {
  if (buffers.empty() || !context_->keeps_state()) return;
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

}  // namespace muster
