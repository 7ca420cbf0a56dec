#include "worker/device/upload.h"

#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace muster {
namespace {

// A smaller copy takes less time than the calls that would hide it.
constexpr size_t kLeastStagedBytes = 1 << 20;

c10::Stream CurrentStream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace

Upload::Upload(at::Device device, at::ScalarType type)
    : tensor_(at::empty({0}, at::TensorOptions(device).dtype(type))),
      staging_free_(device.type()),
      staged_(device.type()) {}

void* Upload::Begin(at::IntArrayRef shape) {
  if (tensor_.is_cpu()) return tensor_.resize_(shape).data_ptr();
  // LibTorch caches pinned memory, and hands none out again while a copy still reads it.
  source_ = at::empty(shape, at::TensorOptions(tensor_.scalar_type()).pinned_memory(true));
  return source_.data_ptr();
}

void Upload::Send() {
  if (!source_.defined() || source_.nbytes() < kLeastStagedBytes) return;
  const at::Device device = tensor_.device();
  if (!stream_)
    stream_ = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
  if (!staging_.defined() || staging_.numel() < source_.numel()) {
    staging_ = tensor_.new_empty({source_.numel()});
    staging_.record_stream(*stream_);
    // Queued work may still use this memory under another name.
    staging_free_.record(CurrentStream(device));
  }
  staging_free_.block(*stream_);
  const c10::StreamGuard beside(*stream_);
  const at::Tensor place = staging_.narrow(0, 0, source_.numel()).view(source_.sizes());
  source_ = place.copy_(source_, /*non_blocking=*/true);
  staged_.record(*stream_);
}

void Upload::Deliver() {
  if (!source_.defined()) return;
  const at::Tensor source = std::exchange(source_, {});
  const bool staged = !source.is_cpu();
  if (staged) staged_.block(CurrentStream(tensor_.device()));
  tensor_.resize_(source.sizes()).copy_(source, /*non_blocking=*/true);
  if (staged) staging_free_.record(CurrentStream(tensor_.device()));
}

}  // namespace muster
