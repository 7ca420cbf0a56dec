// Calls NCCL itself: c10d's wrapper adds a watchdog that ends the process.
#include "worker/comm/nccl/nccl_group.h"

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <random>
#include <thread>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <absl/cleanup/cleanup.h>
#include <absl/log/absl_log.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include "common/base/status.h"
#include "worker/comm/abandonable.h"
#include "worker/comm/barrier.h"
#include "worker/comm/nccl/nccl_communicator.h"
#include "worker/comm/nccl_defaults.h"
#include "worker/kernels/cuda/cuda_kernels.h"

namespace muster {
namespace {

constexpr const char* kIdKey = "nccl-id";
constexpr std::chrono::milliseconds kHealthInterval(50);
// No sum of tokens is negative.
constexpr int64_t kNoProof = -1;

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

// One GPU's end of an NCCL group.
class NcclCollective final : public Collective, public QueuedCalls {
 public:
  NcclCollective(const GroupPlan& plan, int index, int gpu, LocalRanks* ranks, Barrier* barrier)
      : rank_(plan.FirstRankOf(plan.worker) + index),
        size_(plan.size()),
        device_(at::kCUDA, static_cast<c10::DeviceIndex>(gpu)),
        ranks_(*ranks),
        barrier_(*barrier),
        communicator_(ranks,
                      [this] { std::atomic_ref(*aborted_.mutable_data_ptr<int>()).store(1); }) {}

  // Returns when every rank has called it, or the group has ended.
  void Connect(const ncclUniqueId& id) {
    const absl::Status prepared = CatchErrors([&] {
      C10_CUDA_CHECK(cudaSetDevice(device_.index()));
      proof_ = at::empty({1}, at::TensorOptions(device_).dtype(at::kLong));
      aborted_ = at::zeros({1}, at::TensorOptions(at::kInt).pinned_memory(true));
      return absl::OkStatus();
    });
    if (!prepared.ok()) return ranks_.End(At(device_.str(), prepared));
    std::seed_seq seed(std::begin(id.internal), std::end(id.internal));
    tokens_.emplace(seed);
    communicator_.Connect(id, rank_, size_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  absl::Status Broadcast(const at::Tensor& values, int root) override {
    return Run([&](ncclComm_t comm) {
      return ncclBroadcast(values.data_ptr(), values.data_ptr(), values.nbytes(), ncclUint8, root,
                           comm, stream());
    });
  }

  absl::Status Reduce(const at::Tensor& values, ReduceOp op, int root) override {
    return Run([&](ncclComm_t comm) {
      return ncclReduce(values.data_ptr(), values.data_ptr(), values.numel(), TypeOf(values),
                        OpOf(op), root, comm, stream());
    });
  }

  absl::Status AllReduce(const at::Tensor& values, ReduceOp op) override {
    return Run([&](ncclComm_t comm) { return StartAllReduce(comm, values, op); });
  }

  absl::Status AllGather(const at::Tensor& own, const at::Tensor& all) override {
    return Run([&](ncclComm_t comm) {
      return ncclAllGather(own.data_ptr(), all.data_ptr(), own.numel(), TypeOf(own), comm,
                           stream());
    });
  }

  absl::Status ReduceScatter(const at::Tensor& all, const at::Tensor& own, ReduceOp op) override {
    return Run([&](ncclComm_t comm) {
      return ncclReduceScatter(all.data_ptr(), own.data_ptr(), own.numel(), TypeOf(own), OpOf(op),
                               comm, stream());
    });
  }

  absl::Status Exchange(std::span<const Transfer> sends,
                        std::span<const Transfer> receives) override {
    return Run([&](ncclComm_t comm) {
      // An error within a group comes out at its end.
      ncclGroupStart();
      for (const auto& [peer, values] : sends) {
        ncclSend(values.data_ptr(), values.nbytes(), ncclUint8, peer, comm, stream());
      }
      for (const auto& [peer, values] : receives) {
        ncclRecv(values.data_ptr(), values.nbytes(), ncclUint8, peer, comm, stream());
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
    ranks_.End(absl::CancelledError("another device of this worker stopped"));
    barrier_.Leave();
  }

  absl::Status Queue(absl::FunctionRef<absl::Status()> work) override {
    waits_ = false;
    const absl::Cleanup wait_again = [this] { waits_ = true; };
    return work();
  }

  void QueueSum(const at::Tensor& values) override { LaunchSum(values); }

  // An aborted kernel stops waiting but still signals its neighbours, whose calls can then end
  // with wrong numbers and no error. So each rank that has not aborted by then adds a fresh token
  // to a sum.
  int64_t QueueProof(const at::Tensor& proof) override {
    const auto token = static_cast<int64_t>((*tokens_)());
    C10_CUDA_CHECK(kernels::CudaOfferToken(token, aborted_.const_data_ptr<int>(),
                                           proof.mutable_data_ptr<int64_t>(), stream()));
    return LaunchSum(proof) ? token * size_ : kNoProof;
  }

  absl::Status Fail() override {
    ranks_.End(GroupAborted());
    return ranks_.cause();
  }

 private:
  cudaStream_t stream() const { return c10::cuda::getCurrentCUDAStream(device_.index()).stream(); }

  ncclResult_t StartAllReduce(ncclComm_t comm, const at::Tensor& values, ReduceOp op) {
    return ncclAllReduce(values.data_ptr(), values.data_ptr(), values.numel(), TypeOf(values),
                         OpOf(op), comm, stream());
  }

  bool LaunchSum(const at::Tensor& values) {
    return communicator_.Launch(
        [&](ncclComm_t comm) { return StartAllReduce(comm, values, ReduceOp::kSum); });
  }

  absl::Status Run(absl::FunctionRef<ncclResult_t(ncclComm_t)> call) {
    communicator_.Launch(call);
    if (!waits_) return absl::OkStatus();
    const int64_t expected = QueueProof(proof_);
    return proof_.item<int64_t>() == expected ? absl::OkStatus() : Fail();
  }

  int rank_;
  int size_;
  at::Device device_;
  LocalRanks& ranks_;
  Barrier& barrier_;
  // The same sequence on every rank. Sums of 48-bit numbers do not overflow.
  std::optional<std::ranlux48_base> tokens_;
  at::Tensor proof_;
  at::Tensor aborted_;
  bool waits_ = true;
  // Last, so that it is aborted while the rest still exists.
  NcclCommunicator communicator_;
};

// Owns a worker's NcclCollectives and what they share.
class NcclGroup final : public Group {
 public:
  NcclGroup(const GroupPlan& plan, const std::vector<int>& gpus, std::shared_ptr<void> held)
      : held_(std::move(held)),
        barrier_(static_cast<int>(gpus.size())),
        ranks_(static_cast<int>(gpus.size())),
        on_abort_(plan.abort, [this] { ranks_.End(GroupAborted()); }) {
    for (const int gpu : gpus)
      devices_.emplace_back(plan, static_cast<int>(devices_.size()), gpu, &ranks_, &barrier_);
    if (gpus.size() > 1) {
      health_ = std::jthread([this, gpus](const std::stop_token& stop) { WatchGpus(gpus, stop); });
    }
  }
  NcclGroup(const NcclGroup&) = delete;
  NcclGroup& operator=(const NcclGroup&) = delete;
  ~NcclGroup() override { ranks_.End(GroupAborted()); }

  absl::Status Connect(const ncclUniqueId& id) {
    std::vector<std::jthread> connecting;
    connecting.reserve(devices_.size());
    for (NcclCollective& device : devices_) connecting.emplace_back([&] { device.Connect(id); });
    connecting.clear();
    return ranks_.cause();
  }

  Collective& device(int index) override { return devices_[index]; }

 private:
  // A GPU's thread may be waiting for the others when its context is ruined, while they wait for a
  // kernel that this GPU will now never run. NCCL reports no error for that.
  void WatchGpus(const std::vector<int>& gpus, const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, kHealthInterval, [&] { return stop.stop_requested(); })) {
      for (const int gpu : gpus) {
        cudaSetDevice(gpu);
        const cudaError_t error = cudaStreamQuery(nullptr);
        if (error == cudaSuccess || error == cudaErrorNotReady) continue;
        return ranks_.End(
            absl::AbortedError(absl::StrCat("cuda:", gpu, ": ", cudaGetErrorString(error))));
      }
    }
  }

  // First, so that it is released last.
  std::shared_ptr<void> held_;
  Barrier barrier_;
  LocalRanks ranks_;
  std::stop_callback<std::function<void()>> on_abort_;
  std::deque<NcclCollective> devices_;
  std::jthread health_;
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
                                                        const std::vector<int>& gpus,
                                                        std::shared_ptr<void> held) {
  static std::once_flag once;
  std::call_once(once, [&] { SetNcclDefaults(plan.host, NcclConfigFiles()); });
  const auto connect = [plan, gpus,
                        held = std::move(held)]() -> absl::StatusOr<std::unique_ptr<Group>> {
    MUSTER_ASSIGN_OR_RETURN(const ncclUniqueId id, AgreeOnId(plan));
    auto group = std::make_unique<NcclGroup>(plan, gpus, held);
    MUSTER_RETURN_IF_ERROR(group->Connect(id));
    return group;
  };
  return RunAbandonably<std::unique_ptr<Group>>(connect, plan.abort);
}

}  // namespace muster
