// The operators that allocate and copy on the simulated GPUs, with the waits that CUDA's have.
#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <c10_cuda.h>
#include <torch/library.h>

#include "tests/simulated_gpu/host_alias.h"
#include "tests/simulated_gpu/torch_device.h"

namespace muster::simulated {
namespace {

using c10::cuda::Check;
using std::optional;

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::CUDA);

at::Tensor Empty(at::IntArrayRef sizes, optional<at::ScalarType> type,
                 optional<at::Layout> /*layout*/, optional<at::Device> device,
                 optional<bool> /*pinned*/, optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard on_device(device);
  return at::detail::empty_generic(sizes, c10::GetAllocator(at::kCUDA), kKeys,
                                   c10::dtype_or_default(type), format);
}

at::Tensor EmptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides,
                        optional<at::ScalarType> type, optional<at::Layout> /*layout*/,
                        optional<at::Device> device, optional<bool> /*pinned*/) {
  const c10::OptionalDeviceGuard on_device(device);
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(at::kCUDA), kKeys,
                                           c10::dtype_or_default(type));
}

const at::Tensor& Resize(const at::Tensor& tensor, at::IntArrayRef sizes,
                         optional<at::MemoryFormat> format) {
  c10::TensorImpl& shape = *tensor.unsafeGetTensorImpl();
  if (tensor.sizes() != sizes) shape.set_sizes_contiguous(sizes);
  if (format) shape.empty_tensor_restride(*format);
  const c10::Storage& storage = tensor.storage();
  const size_t needed = (tensor.storage_offset() + ExtentOf(tensor)) * tensor.element_size();
  if (tensor.numel() > 0 && needed > storage.nbytes()) {
    const c10::DeviceGuard on_device(tensor.device());
    Stream* stream = CurrentStream(current_gpu);
    c10::DataPtr larger = storage.allocator()->allocate(needed);
    if (const size_t size = storage.nbytes(); size > 0) {
      Check(Launch(stream,
                   [size, to = Access(larger.get(), size, stream),
                    from = Access(storage.data(), size, stream)] { memcpy(to, from, size); }));
    }
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(needed);
  }
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): ATen's signature.
}

at::Tensor& Copy(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  const PlainDispatch plain;
  TORCH_CHECK(at::is_expandable_to(from.sizes(), to.sizes()), "cannot copy the shape ",
              from.sizes(), " to ", to.sizes());
  if (to.numel() == 0) return to;
  Stream* stream = CurrentStream((from.is_cuda() ? from : to).device().index());
  // A copy between two GPUs runs on the source's stream, and both streams wait for each other.
  Stream* other = to.is_cuda() ? CurrentStream(to.device().index()) : stream;
  WaitFor(stream, End(other));
  bool waits = false;
  const auto on_host = [&](const at::Tensor& tensor) {
    if (tensor.is_cuda()) return HostAlias(tensor, stream, /*any_gpu=*/true);
    waits = !non_blocking || !IsPinned(tensor.const_data_ptr());
    if (waits) return tensor;
    RecordStream(tensor.const_data_ptr(), stream);
    return HostAlias(tensor, stream);
  };
  const at::Tensor target = on_host(to);
  const at::Tensor source = on_host(from);
  if (waits) Check(RefuseInCapture(stream));
  Check(Launch(stream, [target, source] {
    const PlainDispatch plain_here;
    target.copy_(source);
  }));
  WaitFor(other, End(stream));
  if (waits) Check(Synchronize(stream));
  return to;
}

void RecordTensorStream(at::Tensor& tensor, c10::Stream stream) {
  RecordStream(tensor.storage().data(), StreamOf(stream));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", Empty);
  library.impl("empty_strided", EmptyStrided);
  library.impl("resize_", Resize);
  library.impl("copy_", Copy);
  library.impl("record_stream", RecordTensorStream);
}

}  // namespace muster::simulated
