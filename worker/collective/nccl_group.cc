// Calls NCCL itself: c10d's wrapper adds a watchdog that ends the process, and a second stream to
// keep in order, and Muster needs neither.
#include "worker/collective/nccl_group.h"

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <future>
#include <thread>

#include <absl/log/absl_log.h>
#include <c10/cuda/CUDAStream.h>

#include "common/status.h"
#include "worker/collective/abandonable.h"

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
  NcclCollective(const GroupPlan& plan, int index, int gpu, std::atomic<bool>* left)
      : rank_(plan.FirstRankOf(plan.worker) + index),
        size_(plan.size()),
        gpu_(gpu),
        abort_(plan.abort),
        left_(*left) {}

  // Blocks until every rank has called it.
  absl::Status Connect(const ncclUniqueId& id) {
    MUSTER_RETURN_IF_ERROR(FromCuda(cudaSetDevice(gpu_)));
    ncclComm_t connected = nullptr;
    MUSTER_RETURN_IF_ERROR(FromNccl(ncclCommInitRank(&connected, size_, id, rank_)));
    comm_ = connected;
    return absl::OkStatus();
  }

  // Also ends a kernel that waits for a peer. The ranks of one process must call it side by side.
  void Close() {
    if (comm_ != nullptr && cudaSetDevice(gpu_) == cudaSuccess) ncclCommAbort(comm_);
    comm_ = nullptr;
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  absl::Status Broadcast(const at::Tensor& values, int root) override {
    return Await(ncclBroadcast(values.data_ptr(), values.data_ptr(), values.numel(), TypeOf(values),
                               root, comm_, stream()));
  }

  absl::Status Reduce(const at::Tensor& values, ReduceOp op, int root) override {
    return Await(ncclReduce(values.data_ptr(), values.data_ptr(), values.numel(), TypeOf(values),
                            OpOf(op), root, comm_, stream()));
  }

  absl::Status AllReduce(const at::Tensor& values, ReduceOp op) override {
    return Await(ncclAllReduce(values.data_ptr(), values.data_ptr(), values.numel(), TypeOf(values),
                               OpOf(op), comm_, stream()));
  }

  absl::Status AllGather(const at::Tensor& own, const at::Tensor& all) override {
    return Await(
        ncclAllGather(own.data_ptr(), all.data_ptr(), own.numel(), TypeOf(own), comm_, stream()));
  }

  absl::Status ReduceScatter(const at::Tensor& all, const at::Tensor& own, ReduceOp op) override {
    return Await(ncclReduceScatter(all.data_ptr(), own.data_ptr(), own.numel(), TypeOf(own),
                                   OpOf(op), comm_, stream()));
  }

  absl::StatusOr<std::vector<at::Tensor>> SumInParts(const at::Tensor& values) override {
    MUSTER_RETURN_IF_ERROR(AllReduce(values, ReduceOp::kSum));
    return std::vector{values};
  }

  // GPUs share no memory.
  absl::Status MeetLocalDevices() override { return absl::OkStatus(); }

  void Leave() override { left_ = true; }

 private:
  cudaStream_t stream() const {
    return c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(gpu_)).stream();
  }

  // Only this thread aborts the communicator, and only when it gives up on the call. So a call
  // that was cut short, and may have left wrong numbers, is never taken for a complete one.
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
  ncclComm_t comm_ = nullptr;
};

class NcclGroup final : public Group {
 public:
  NcclGroup(const GroupPlan& plan, const std::vector<int>& gpus) {
    for (const int gpu : gpus)
      devices_.emplace_back(plan, static_cast<int>(devices_.size()), gpu, &left_);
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
  std::atomic<bool> left_ = false;
  std::vector<NcclCollective> devices_;
};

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
  // Otherwise NCCL connects to peers inside the first calls, which an abort cannot interrupt.
  [[maybe_unused]] static const int kOnce = setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);
  const auto connect = [plan, gpus]() -> absl::StatusOr<std::unique_ptr<Group>> {
    MUSTER_ASSIGN_OR_RETURN(const ncclUniqueId id, AgreeOnId(plan));
    auto group = std::make_unique<NcclGroup>(plan, gpus);
    MUSTER_RETURN_IF_ERROR(group->Connect(id));
    return group;
  };
  return RunAbandonably<std::unique_ptr<Group>>(connect, plan.abort);
}

}  // namespace muster
