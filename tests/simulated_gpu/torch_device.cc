#include "tests/simulated_gpu/torch_device.h"

#include <array>
#include <atomic>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10_cuda.h>

#include "tests/simulated_gpu/memory.h"

namespace muster::simulated {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::cuda::Check;

thread_local std::array<cudaStream_t, kGpus> current_streams{};

Device Gpu(int index) {
  return {c10::kCUDA, static_cast<DeviceIndex>(index < 0 ? current_gpu : index)};
}

c10::Stream Wrap(cudaStream_t handle, int gpu) {
  return c10::Stream(c10::Stream::UNSAFE, Gpu(gpu), reinterpret_cast<c10::StreamId>(handle));
}

// LibTorch's pools hand out 32 streams in turn. These have one, so that all who share it collide.
c10::Stream PooledStream(bool high_priority, int gpu) {
  static const auto kPools = [] {
    std::array<std::array<Stream*, 2>, kGpus> pools{};
    for (int index = 0; index < kGpus; ++index) pools[index] = {NewStream(index), NewStream(index)};
    return pools;
  }();
  return Wrap(kPools.at(Gpu(gpu).index())[high_priority ? 1 : 0], gpu);
}

struct Event {
  bool timed;
  Point point;
};

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return kGpus; }
  Device getDevice() const override { return Gpu(current_gpu); }
  void setDevice(Device device) const override { Check(cudaSetDevice(device.index())); }
  void uncheckedSetDevice(Device device) const noexcept override { cudaSetDevice(device.index()); }
  Device exchangeDevice(Device device) const override {
    const Device old = getDevice();
    setDevice(device);
    return old;
  }

  c10::Stream getStream(Device device) const override {
    return c10::cuda::getCurrentCUDAStream(device.index());
  }
  c10::Stream getDefaultStream(Device device) const override {
    return Wrap(nullptr, device.index());
  }
  c10::Stream getStreamFromGlobalPool(Device device, bool high_priority) const override {
    return PooledStream(high_priority, device.index());
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream old = getStream(stream.device());
    c10::cuda::setCurrentCUDAStream(c10::cuda::CUDAStream(stream));
    return old;
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    Check(Synchronize(StreamOf(stream)));
  }

  void record(void** event, const c10::Stream& stream, DeviceIndex gpu,
              c10::EventFlag flag) const override {
    TORCH_CHECK(gpu < 0 || gpu == stream.device_index(), "an event was recorded on two GPUs");
    CheckOutsideCapture(stream);
    if (*event == nullptr) *event = new Event{flag == c10::EventFlag::BACKEND_DEFAULT};
    static_cast<Event*>(*event)->point = End(StreamOf(stream));
  }
  void block(void* event, const c10::Stream& stream) const override {
    CheckOutsideCapture(stream);
    if (event != nullptr) WaitFor(StreamOf(stream), static_cast<Event*>(event)->point);
  }
  void synchronizeEvent(void* event) const override {
    if (event == nullptr) return;
    const Point point = static_cast<Event*>(event)->point;
    Reach(point);
    Check(StickyError(point.stream->gpu));
  }
  // The GPU always seems to be ahead of its host, which makes Muster record graphs.
  bool queryEvent(void* event) const override {
    synchronizeEvent(event);
    return true;
  }
  double elapsedTime(void* start, void* end, DeviceIndex /*gpu*/) const override {
    for (const auto* event : {static_cast<Event*>(start), static_cast<Event*>(end)}) {
      TORCH_CHECK(event->timed && IsReached(event->point), "an event has no time");
    }
    return 0;
  }
  void destroyEvent(void* event, DeviceIndex /*gpu*/) const noexcept override {
    delete static_cast<Event*>(event);
  }

  static void CheckOutsideCapture(c10::Stream stream) {
    Check(StickyError(stream.device_index()));
    Check(RefuseInCapture(StreamOf(stream)));
  }
};
C10_REGISTER_GUARD_IMPL(CUDA, Guard)

template <bool kPinned>
struct CachingAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    const Device device = kPinned ? Device(c10::kCPU) : Gpu(current_gpu);
    if (size == 0) return {nullptr, device};
    void* pointer = Allocate(kPinned ? nullptr : CurrentStream(current_gpu), size);
    TORCH_CHECK_WITH(OutOfMemoryError, pointer != nullptr, "CUDA out of memory. Tried to allocate ",
                     size, " bytes on ", device);
    // As LibTorch's deleters do in a ruined context, this one throws, and so ends the process.
    return {pointer, pointer, [](void* freed) { Check(Free(freed)); }, device};
  }
  void copy_data(void* /*to*/, const void* /*from*/, size_t /*size*/) const override {
    Misuse("lazy clones are not simulated");
  }
};
CachingAllocator<false> device_allocator;
CachingAllocator<true> pinned_allocator;
const c10::AllocatorRegisterer<c10::kCUDA> kRegisteredAllocator(&device_allocator);

struct GpuGenerator final : at::CPUGeneratorImpl {
  void set_current_seed(uint64_t seed) override { draws = at::detail::createCPUGenerator(seed); }

  at::Generator draws = at::detail::createCPUGenerator();
};

const at::Generator& GeneratorOf(int gpu) {
  static const auto kGenerators = [] {
    std::array<at::Generator, kGpus> generators;
    for (at::Generator& generator : generators) generator = at::make_generator<GpuGenerator>();
    return generators;
  }();
  return kGenerators.at(Gpu(gpu).index());
}

}  // namespace

Stream* CurrentStream(int gpu) { return Resolve(current_streams.at(gpu), gpu); }

Stream* StreamOf(c10::Stream stream) {
  return Resolve(c10::cuda::CUDAStream(stream).stream(), stream.device_index());
}

at::Generator CurrentDraws(int gpu) { return GeneratorOf(gpu).get<GpuGenerator>()->draws; }

}  // namespace muster::simulated

namespace simulated = muster::simulated;

namespace at {

// LibTorch looks this class up by its name.
struct CUDAHooks final : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs /*none*/) {}

  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex /*gpu*/) const override { return true; }
  DeviceIndex deviceCount() const override { return simulated::kGpus; }
  bool isPinnedPtr(const void* pointer) const override { return simulated::IsPinned(pointer); }
  Allocator* getPinnedMemoryAllocator() const override { return &simulated::pinned_allocator; }
  const Generator& getDefaultGenerator(DeviceIndex gpu) const override {
    return simulated::GeneratorOf(gpu);
  }
};
REGISTER_CUDA_HOOKS(CUDAHooks)

c10::MempoolId_t cuda::graph_pool_handle() {
  static std::atomic<uint64_t> pools = 0;
  return {0, ++pools};
}

}  // namespace at

namespace c10::cuda {

void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  throw AcceleratorError({__func__, __FILE__, __LINE__}, error,
                         std::string("CUDA error: ") + cudaGetErrorString(error));
}

void set_device(DeviceIndex gpu, bool /*force*/) { Check(cudaSetDevice(gpu)); }

CUDAStream getCurrentCUDAStream(DeviceIndex gpu) {
  return getStreamFromExternal(simulated::current_streams.at(simulated::Gpu(gpu).index()), gpu);
}

void setCurrentCUDAStream(CUDAStream stream) {
  simulated::current_streams.at(stream.device_index()) = stream.stream();
}

CUDAStream getStreamFromPool(bool isHighPriority,  // NOLINT(readability-identifier-naming)
                             DeviceIndex gpu) {
  return CUDAStream(simulated::PooledStream(isHighPriority, gpu));
}

CUDAStream getStreamFromExternal(cudaStream_t stream, DeviceIndex gpu) {
  return CUDAStream(simulated::Wrap(stream, gpu));
}

void CUDACachingAllocator::emptyCache() { simulated::EmptyCache(); }

void CUDACachingAllocator::beginAllocateToPool(
    DeviceIndex /*gpu*/, MempoolId_t pool, const std::function<bool(cudaStream_t)>& /*filter*/) {
  simulated::BeginPool(pool.second);
}

void CUDACachingAllocator::endAllocateToPool(DeviceIndex /*gpu*/, MempoolId_t /*pool*/) {
  simulated::EndPool();
}

void CUDACachingAllocator::releasePool(DeviceIndex /*gpu*/, MempoolId_t pool) {
  simulated::ReleasePool(pool.second);
}

}  // namespace c10::cuda
