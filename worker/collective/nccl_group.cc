// Calls NCCL itself: c10d's wrapper adds a watchdog that ends the process.
#include "worker/collective/nccl_group.h"

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <future>
#include <mutex>
#include <optional>
#include <random>
#include <thread>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <absl/log/absl_log.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include "common/status.h"
#include "worker/collective/abandonable.h"
#include "worker/collective/barrier.h"
#include "worker/collective/nccl_defaults.h"
#include "worker/kernels/cuda_kernels.h"

namespace muster {
namespace {

constexpr const char* kIdKey = "nccl-id";
constexpr std::chrono::milliseconds kWatchInterval(2);
constexpr std::chrono::seconds kPatience(2);
// No sum of tokens is negative.
constexpr int64_t kNoProof = -1;

absl::Status FromNccl(ncclResult_t result) {
  if (result == ncclSuccess) return absl::OkStatus();
  return absl::AbortedError(
      absl::StrCat("NCCL: ", ncclGetErrorString(result), ": ", ncclGetLastError(nullptr)));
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

class NcclCollective final : public Collective, public QueuedSums {
 public:
  NcclCollective(const GroupPlan& plan, int index, int gpu, std::atomic<bool>* ended,
                 Barrier* barrier)
      : rank_(plan.FirstRankOf(plan.worker) + index),
        size_(plan.size()),
        device_(at::kCUDA, static_cast<c10::DeviceIndex>(gpu)),
        abort_(plan.abort),
        ended_(*ended),
        barrier_(*barrier) {}

  // Blocks until every rank has called it.
  absl::Status Connect(const ncclUniqueId& id) {
    C10_CUDA_CHECK(cudaSetDevice(device_.index()));
    proof_ = at::empty({1}, at::TensorOptions(device_).dtype(at::kLong));
    aborted_ = at::zeros({1}, at::TensorOptions(at::kInt).pinned_memory(true));
    std::seed_seq seed(std::begin(id.internal), std::end(id.internal));
    tokens_.emplace(seed);
    MUSTER_RETURN_IF_ERROR(FromNccl(ncclCommInitRank(&comm_, size_, id, rank_)));
    watcher_ = std::jthread([this] { Watch(); });
    return absl::OkStatus();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  absl::Status Broadcast(const at::Tensor& values, int root) override {
    return Complete([&] {
      return ncclBroadcast(values.data_ptr(), values.data_ptr(), values.nbytes(), ncclUint8, root,
                           comm_, stream());
    });
  }

  absl::Status Reduce(const at::Tensor& values, ReduceOp op, int root) override {
    return Complete([&] {
      return ncclReduce(values.data_ptr(), values.data_ptr(), values.numel(), TypeOf(values),
                        OpOf(op), root, comm_, stream());
    });
  }

  absl::Status AllReduce(const at::Tensor& values, ReduceOp op) override {
    return Complete([&] { return StartAllReduce(values, op); });
  }

  absl::Status AllGather(const at::Tensor& own, const at::Tensor& all) override {
    return Complete([&] {
      return ncclAllGather(own.data_ptr(), all.data_ptr(), own.numel(), TypeOf(own), comm_,
                           stream());
    });
  }

  absl::Status ReduceScatter(const at::Tensor& all, const at::Tensor& own, ReduceOp op) override {
    return Complete([&] {
      return ncclReduceScatter(all.data_ptr(), own.data_ptr(), own.numel(), TypeOf(own), OpOf(op),
                               comm_, stream());
    });
  }

  absl::Status Exchange(std::span<const Transfer> sends,
                        std::span<const Transfer> receives) override {
    return Complete([&] {
      // An error within a group comes out at its end.
      ncclGroupStart();
      for (const auto& [peer, values] : sends) {
        ncclSend(values.data_ptr(), values.nbytes(), ncclUint8, peer, comm_, stream());
      }
      for (const auto& [peer, values] : receives) {
        ncclRecv(values.data_ptr(), values.nbytes(), ncclUint8, peer, comm_, stream());
      }
      return ncclGroupEnd();
    });
  }

  absl::StatusOr<std::vector<at::Tensor>> SumInParts(const at::Tensor& values) override {
    MUSTER_RETURN_IF_ERROR(AllReduce(values, ReduceOp::kSum));
    return std::vector{values};
  }

  absl::Status MeetLocalDevices() override { return barrier_.Wait(); }

  void Leave() override {
    ended_ = true;
    barrier_.Leave();
  }

  void QueueSum(const at::Tensor& values) override {
    Queue([&] { return StartAllReduce(values, ReduceOp::kSum); });
  }

  // An aborted kernel stops waiting but still signals its neighbours, whose calls can then end
  // with wrong numbers and no error. So each rank that has not aborted by then adds a fresh token
  // to a sum.
  int64_t QueueProof(const at::Tensor& proof) override {
    const auto token = static_cast<int64_t>((*tokens_)());
    C10_CUDA_CHECK(kernels::CudaOfferToken(token, aborted_.const_data_ptr<int>(),
                                           proof.mutable_data_ptr<int64_t>(), stream()));
    return Queue([&] { return StartAllReduce(proof, ReduceOp::kSum); }) ? token * size_ : kNoProof;
  }

  absl::Status Fail() override {
    const std::scoped_lock lock(mutex_);
    failure_.Update(GroupAborted());
    return failure_;
  }

 private:
  using Call = absl::FunctionRef<ncclResult_t()>;

  cudaStream_t stream() const { return c10::cuda::getCurrentCUDAStream(device_.index()).stream(); }

  ncclResult_t StartAllReduce(const at::Tensor& values, ReduceOp op) {
    return ncclAllReduce(values.data_ptr(), values.data_ptr(), values.numel(), TypeOf(values),
                         OpOf(op), comm_, stream());
  }

  // False for this and every later call once the group has failed.
  bool Queue(Call call) {
    const std::scoped_lock lock(mutex_);
    if (ended_) failure_.Update(GroupAborted());
    if (failure_.ok()) failure_ = FromNccl(call());
    return failure_.ok();
  }

  absl::Status Complete(Call call) {
    Queue(call);
    const int64_t expected = QueueProof(proof_);
    return proof_.item<int64_t>() == expected ? absl::OkStatus() : Fail();
  }

  bool IsSound() {
    const std::unique_lock lock(mutex_, kPatience);
    const bool wanted = !abort_.stop_requested() && !ended_;
    // NCCL should not be aborted in the middle of a call, but nothing else ends one that is stuck.
    if (!lock) return wanted;
    ncclResult_t background = ncclSuccess;
    failure_.Update(FromNccl(ncclCommGetAsyncError(comm_, &background)));
    failure_.Update(FromNccl(background));
    if (!wanted) failure_.Update(GroupAborted());
    return failure_.ok();
  }

  // The device's own thread cannot do this: behind a kernel that waits for a lost peer, any CUDA
  // call may block.
  void Watch() {
    std::ignore = cudaSetDevice(device_.index());
    while (IsSound()) std::this_thread::sleep_for(kWatchInterval);
    // The abort may wait for those of this process's other ranks.
    ended_ = true;
    std::atomic_ref(*aborted_.mutable_data_ptr<int>()).store(1);
    ncclCommAbort(comm_);
  }

  int rank_;
  int size_;
  at::Device device_;
  std::stop_token abort_;
  std::atomic<bool>& ended_;
  Barrier& barrier_;
  // The same sequence on every rank. Sums of 48-bit numbers do not overflow.
  std::optional<std::ranlux48_base> tokens_;
  at::Tensor proof_;
  at::Tensor aborted_;
  std::timed_mutex mutex_;
  // Once this is set, only the watcher touches the communicator.
  absl::Status failure_;
  ncclComm_t comm_ = nullptr;
  // Last, so that it ends while the rest still exists.
  std::jthread watcher_;
};

class NcclGroup final : public Group {
 public:
  NcclGroup(const GroupPlan& plan, const std::vector<int>& gpus)
      : barrier_(static_cast<int>(gpus.size())) {
    for (const int gpu : gpus)
      devices_.emplace_back(plan, static_cast<int>(devices_.size()), gpu, &ended_, &barrier_);
  }
  NcclGroup(const NcclGroup&) = delete;
  NcclGroup& operator=(const NcclGroup&) = delete;
  ~NcclGroup() override { ended_ = true; }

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
  std::atomic<bool> ended_ = false;
  std::deque<NcclCollective> devices_;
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
