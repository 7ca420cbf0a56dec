// Calls NCCL itself: c10d's wrapper adds a watchdog that ends the process.
#include "worker/collective/nccl_group.h"

#include <cuda_runtime_api.h>
#include <ifaddrs.h>
#include <nccl.h>
#include <netdb.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <future>
#include <mutex>
#include <optional>
#include <random>
#include <thread>

#include <ATen/ops/full.h>
#include <absl/log/absl_log.h>
#include <c10/cuda/CUDAStream.h>

#include "common/status.h"
#include "worker/collective/abandonable.h"
#include "worker/collective/barrier.h"

namespace muster {
namespace {

constexpr const char* kIdKey = "nccl-id";

absl::Status FromNccl(ncclResult_t result) {
  if (result == ncclSuccess) return absl::OkStatus();
  return absl::AbortedError(
      absl::StrCat("NCCL: ", ncclGetErrorString(result), ": ", ncclGetLastError(nullptr)));
}

absl::Status FromCuda(cudaError_t result) {
  if (result == cudaSuccess) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("CUDA: ", cudaGetErrorString(result)));
}

ncclDataType_t TypeOf(const at::Tensor& values) {
  switch (values.scalar_type()) {
    case at::kFloat:
      return ncclFloat32;
    case at::kBFloat16:
      return ncclBfloat16;
    case at::kDouble:
      return ncclFloat64;
    case at::kLong:
      return ncclInt64;
    case at::kByte:
      return ncclUint8;
    default:
      ABSL_LOG(FATAL) << "no NCCL type for " << values.scalar_type();
  }
}

ncclRedOp_t OpOf(ReduceOp op) {
  switch (op) {
    case ReduceOp::kSum:
      return ncclSum;
    case ReduceOp::kProduct:
      return ncclProd;
    case ReduceOp::kMin:
      return ncclMin;
    case ReduceOp::kMax:
      break;
  }
  return ncclMax;
}

class NcclCollective final : public Collective {
 public:
  NcclCollective(const GroupPlan& plan, int index, int gpu, std::atomic<bool>* left,
                 Barrier* barrier)
      : rank_(plan.FirstRankOf(plan.worker) + index),
        size_(plan.size()),
        gpu_(gpu),
        abort_(plan.abort),
        left_(*left),
        barrier_(*barrier) {}

  // Blocks until every rank has called it.
  absl::Status Connect(const ncclUniqueId& id) {
    MUSTER_RETURN_IF_ERROR(FromCuda(cudaSetDevice(gpu_)));
    ncclComm_t connected = nullptr;
    MUSTER_RETURN_IF_ERROR(FromNccl(ncclCommInitRank(&connected, size_, id, rank_)));
    comm_ = connected;
    std::seed_seq seed(std::begin(id.internal), std::end(id.internal));
    tokens_.emplace(seed);
    return absl::OkStatus();
  }

  // Also ends a kernel that waits for a peer. It may wait for the other ranks of this process.
  void Close() {
    if (comm_ != nullptr && cudaSetDevice(gpu_) == cudaSuccess) ncclCommAbort(comm_);
    comm_ = nullptr;
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  absl::Status Broadcast(const at::Tensor& values, int root) override {
    return Complete(ncclBroadcast(values.data_ptr(), values.data_ptr(), values.nbytes(), ncclUint8,
                                  root, comm_, stream()));
  }

  absl::Status Reduce(const at::Tensor& values, ReduceOp op, int root) override {
    return Complete(ncclReduce(values.data_ptr(), values.data_ptr(), values.numel(), TypeOf(values),
                               OpOf(op), root, comm_, stream()));
  }

  absl::Status AllReduce(const at::Tensor& values, ReduceOp op) override {
    return Complete(ncclAllReduce(values.data_ptr(), values.data_ptr(), values.numel(),
                                  TypeOf(values), OpOf(op), comm_, stream()));
  }

  absl::Status AllGather(const at::Tensor& own, const at::Tensor& all) override {
    return Complete(
        ncclAllGather(own.data_ptr(), all.data_ptr(), own.numel(), TypeOf(own), comm_, stream()));
  }

  absl::Status ReduceScatter(const at::Tensor& all, const at::Tensor& own, ReduceOp op) override {
    return Complete(ncclReduceScatter(all.data_ptr(), own.data_ptr(), own.numel(), TypeOf(own),
                                      OpOf(op), comm_, stream()));
  }

  absl::Status Exchange(std::span<const Transfer> sends,
                        std::span<const Transfer> receives) override {
    // An error within a group comes out at its end.
    ncclGroupStart();
    for (const auto& [peer, values] : sends) {
      ncclSend(values.data_ptr(), values.nbytes(), ncclUint8, peer, comm_, stream());
    }
    for (const auto& [peer, values] : receives) {
      ncclRecv(values.data_ptr(), values.nbytes(), ncclUint8, peer, comm_, stream());
    }
    return Complete(ncclGroupEnd());
  }

  absl::StatusOr<std::vector<at::Tensor>> SumInParts(const at::Tensor& values) override {
    MUSTER_RETURN_IF_ERROR(AllReduce(values, ReduceOp::kSum));
    return std::vector{values};
  }

  absl::Status MeetLocalDevices() override { return barrier_.Wait(); }

  void Leave() override {
    left_ = true;
    barrier_.Leave();
  }

 private:
  cudaStream_t stream() const {
    return c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(gpu_)).stream();
  }

  // An aborted kernel stops waiting but still signals its neighbours, whose calls can then end
  // with wrong numbers and no error. So each rank whose call ended adds a fresh token to a sum,
  // which comes out right only if no rank aborted.
  absl::Status Complete(ncclResult_t enqueued) {
    MUSTER_RETURN_IF_ERROR(Await(enqueued));
    if (size_ == 1 || !tokens_) return absl::OkStatus();
    const auto token = static_cast<int64_t>((*tokens_)());
    const at::Device device(at::kCUDA, static_cast<c10::DeviceIndex>(gpu_));
    const at::Tensor sum = at::full({1}, token, at::TensorOptions(device).dtype(at::kLong));
    MUSTER_RETURN_IF_ERROR(Await(
        ncclAllReduce(sum.data_ptr(), sum.data_ptr(), 1, ncclInt64, ncclSum, comm_, stream())));
    if (sum.item<int64_t>() == token * size_) return absl::OkStatus();
    Close();
    return GroupAborted();
  }

  // Only this thread aborts the communicator, so it never takes its own abort for a success.
  absl::Status Await(ncclResult_t enqueued) {
    absl::Status status = FromNccl(enqueued);
    while (status.ok()) {
      const cudaError_t progress = cudaStreamQuery(stream());
      ncclResult_t background = ncclSuccess;
      status.Update(FromNccl(ncclCommGetAsyncError(comm_, &background)));
      status.Update(FromNccl(background));
      if (progress != cudaErrorNotReady) {
        status.Update(FromCuda(progress));
        break;
      }
      // "Not ready" must not be left behind for LibTorch to find.
      std::ignore = cudaGetLastError();
      if (abort_.stop_requested() || left_) status.Update(GroupAborted());
      std::this_thread::yield();
    }
    if (!status.ok()) Close();
    return status;
  }

  int rank_;
  int size_;
  int gpu_;
  std::stop_token abort_;
  std::atomic<bool>& left_;
  Barrier& barrier_;
  ncclComm_t comm_ = nullptr;
  // The same sequence on every rank. Sums of 48-bit numbers do not overflow.
  std::optional<std::ranlux48_base> tokens_;
};

class NcclGroup final : public Group {
 public:
  NcclGroup(const GroupPlan& plan, const std::vector<int>& gpus)
      : barrier_(static_cast<int>(gpus.size())) {
    for (const int gpu : gpus)
      devices_.emplace_back(plan, static_cast<int>(devices_.size()), gpu, &left_, &barrier_);
  }
  NcclGroup(const NcclGroup&) = delete;
  NcclGroup& operator=(const NcclGroup&) = delete;

  ~NcclGroup() override {
    std::vector<std::jthread> closing;
    closing.reserve(devices_.size());
    for (NcclCollective& device : devices_) closing.emplace_back([&device] { device.Close(); });
  }

  absl::Status Connect(const ncclUniqueId& id) {
    std::vector<std::future<absl::Status>> connecting;
    connecting.reserve(devices_.size());
    for (NcclCollective& device : devices_) {
      connecting.push_back(std::async(std::launch::async, [&] { return device.Connect(id); }));
    }
    absl::Status status;
    for (auto& result : connecting) status.Update(result.get());
    return status;
  }

  Collective& device(int index) override { return devices_[index]; }

 private:
  Barrier barrier_;
  std::atomic<bool> left_ = false;
  std::vector<NcclCollective> devices_;
};

// Empty if `host` is not the numeric address of an interface.
std::string InterfaceWith(const std::string& host) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return "";
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    const socklen_t size =
        entry->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(entry->ifa_addr, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) ==
            0 &&
        host == text.data()) {
      return entry->ifa_name;
    }
  }
  return "";
}

// NCCL takes these from the environment alone, and only once. The user's own values win.
void SetNcclDefaults(const std::string& host) {
  // Otherwise NCCL connects to peers inside the first calls, which an abort cannot interrupt.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);
  // Otherwise it listens on an outside interface even if all workers are on loopback.
  if (const std::string name = InterfaceWith(host); !name.empty()) {
    setenv("NCCL_SOCKET_IFNAME", ("=" + name).c_str(), /*replace=*/0);
  }
}

absl::StatusOr<ncclUniqueId> AgreeOnId(const GroupPlan& plan) {
  ncclUniqueId id{};
  if (plan.worker == 0) {
    MUSTER_RETURN_IF_ERROR(FromNccl(ncclGetUniqueId(&id)));
    MUSTER_RETURN_IF_ERROR(plan.store->Set(kIdKey, {id.internal, sizeof(id.internal)}));
    return id;
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string bytes, plan.store->Get(kIdKey));
  bytes.copy(id.internal, sizeof(id.internal));
  return id;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Group>> ConnectNcclGroup(const GroupPlan& plan,
                                                        const std::vector<int>& gpus) {
  static std::once_flag once;
  std::call_once(once, SetNcclDefaults, plan.host);
  const auto connect = [plan, gpus]() -> absl::StatusOr<std::unique_ptr<Group>> {
    MUSTER_ASSIGN_OR_RETURN(const ncclUniqueId id, AgreeOnId(plan));
    auto group = std::make_unique<NcclGroup>(plan, gpus);
    MUSTER_RETURN_IF_ERROR(group->Connect(id));
    return group;
  };
  return RunAbandonably<std::unique_ptr<Group>>(connect, plan.abort);
}

}  // namespace muster
