#include "worker/comm/gloo/cpu_group.h"

#include <algorithm>
#include <deque>
#include <map>
#include <ranges>

#include <absl/functional/function_ref.h>
#include <absl/log/absl_check.h>

#include "common/base/status.h"
#include "worker/comm/barrier.h"
#include "worker/comm/gloo/combine.h"
#include "worker/comm/gloo/peer_collectives.h"
#include "worker/comm/gloo/sealed_links.h"

namespace muster {
namespace {

at::Tensor Flat(const at::Tensor& values) { return Slice(values, {0, values.numel()}); }

// What the devices of one worker share. A field is written before a meeting and read after it,
// and every call ends with a meeting, so that the next cannot overwrite what is still being read.
struct Table {
  Table(const GroupPlan& group, std::unique_ptr<Links> links)
      : plan(group),
        peer_collectives(std::move(links), group.worker, group.workers()),
        barrier(group.device_counts[group.worker]),
        inputs(group.device_counts[group.worker]),
        sends(inputs.size()),
        receives(inputs.size()) {}

  const GroupPlan plan;
  PeerCollectives peer_collectives;  // For the first device alone.
  Barrier barrier;
  std::vector<at::Tensor> inputs;
  std::vector<std::span<const Transfer>> sends;
  std::vector<std::span<const Transfer>> receives;
  at::Tensor combined;
  std::vector<at::Tensor> parts;
  absl::Status network;
};

// One CPU device's end of a group. It meets the worker's other devices in shared memory.
class CpuCollective final : public Collective {
 public:
  CpuCollective(Table* table, int index)
      : table_(*table),
        index_(index),
        first_rank_(table->plan.FirstRankOf(table->plan.worker)),
        size_(table->plan.size()) {}

  int rank() const override { return first_rank_ + index_; }
  int size() const override { return size_; }

  absl::Status Broadcast(const at::Tensor& values, int root) override {
    MUSTER_RETURN_IF_ERROR(Show(values));
    const int root_worker = WorkerOf(root);
    const at::Tensor& source =
        table_.inputs[root_worker == table_.plan.worker ? root - first_rank_ : 0];
    MUSTER_RETURN_IF_ERROR(
        OnNetwork([&] { return table_.peer_collectives.Broadcast(source, root_worker); }));
    return Finish(source, values);
  }

  absl::Status Reduce(const at::Tensor& values, ReduceOp op, int root) override {
    std::vector<Range> ranges(table_.plan.workers());
    ranges[WorkerOf(root)] = {0, values.numel()};
    MUSTER_RETURN_IF_ERROR(ReduceCopy(values, ranges, op));
    return Finish(rank() == root ? table_.combined : values, values);
  }

  absl::Status AllReduce(const at::Tensor& values, ReduceOp op) override {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<at::Tensor> parts, ReduceInParts(values, op));
    CombineOwnShare(op, parts, table_.inputs[0]);
    MUSTER_RETURN_IF_ERROR(MeetLocalDevices());
    return Finish(table_.inputs[0], values);
  }

  absl::Status AllGather(const at::Tensor& own, const at::Tensor& all) override {
    MUSTER_RETURN_IF_ERROR(Show(all));
    const at::Tensor& gathered = table_.inputs[0];
    Slice(gathered, OwnBlock(own)).copy_(Flat(own));
    MUSTER_RETURN_IF_ERROR(MeetLocalDevices());
    MUSTER_RETURN_IF_ERROR(OnNetwork(
        [&] { return table_.peer_collectives.GatherRanges(gathered, WorkerBlocks(own)); }));
    return Finish(gathered, all);
  }

  absl::Status ReduceScatter(const at::Tensor& all, const at::Tensor& own, ReduceOp op) override {
    MUSTER_RETURN_IF_ERROR(Show(all));
    const at::Tensor& sum = table_.inputs[0];
    MUSTER_RETURN_IF_ERROR(CombineLocally(op));
    MUSTER_RETURN_IF_ERROR(OnNetwork(
        [&] { return table_.peer_collectives.ReduceRanges(sum, WorkerBlocks(own), op); }));
    return Finish(Slice(sum, OwnBlock(own)), own);
  }

  absl::Status Exchange(std::span<const Transfer> sends,
                        std::span<const Transfer> receives) override {
    table_.sends[index_] = sends;
    table_.receives[index_] = receives;
    MUSTER_RETURN_IF_ERROR(MeetLocalDevices());
    for (int sender = 0; sender < std::ssize(table_.sends); ++sender) {
      auto receive = receives.begin();
      for (const Transfer& send : table_.sends[sender]) {
        if (send.peer != rank()) continue;
        receive = std::ranges::find(receive, receives.end(), first_rank_ + sender, &Transfer::peer);
        ABSL_CHECK(receive != receives.end());
        receive++->values.copy_(send.values);
      }
    }
    return OnNetwork([&] {
      return table_.peer_collectives.Exchange(BetweenWorkers(table_.sends, /*sending=*/true),
                                              BetweenWorkers(table_.receives, /*sending=*/false));
    });
  }

  absl::StatusOr<std::vector<at::Tensor>> SumInParts(const at::Tensor& values) override {
    return ReduceInParts(values, ReduceOp::kSum);
  }

  absl::Status MeetLocalDevices() override { return table_.barrier.Wait(); }

  void Leave() override { table_.barrier.Leave(); }

 private:
  int WorkerOf(int rank) const {
    int worker = 0;
    for (int end = table_.plan.device_counts[0]; end <= rank;)
      end += table_.plan.device_counts[++worker];
    return worker;
  }

  // Where this device's block, and each worker's blocks, lie among the blocks of all ranks.
  Range OwnBlock(const at::Tensor& block) const {
    return {rank() * block.numel(), (rank() + 1) * block.numel()};
  }
  std::vector<Range> WorkerBlocks(const at::Tensor& block) const {
    std::vector<Range> ranges;
    int64_t end = 0;
    for (const int devices : table_.plan.device_counts) {
      const int64_t begin = std::exchange(end, end + devices * block.numel());
      ranges.push_back({begin, end});
    }
    return ranges;
  }

  // In an order that both ends arrive at: by sender, and then by receiver.
  std::vector<Transfer> BetweenWorkers(std::span<const std::span<const Transfer>> by_device,
                                       bool sending) const {
    std::multimap<std::pair<int, int>, Transfer> ordered;
    for (int device = 0; device < std::ssize(by_device); ++device) {
      for (const auto& [peer, values] : by_device[device]) {
        if (WorkerOf(peer) == table_.plan.worker) continue;
        ordered.emplace(sending ? std::pair(device, peer) : std::pair(peer, device),
                        Transfer{WorkerOf(peer), values});
      }
    }
    const auto transfers = std::views::values(ordered);
    return {transfers.begin(), transfers.end()};
  }

  // Leaves the reduction of the inputs in the first.
  absl::Status CombineLocally(ReduceOp op) {
    if (table_.inputs.size() == 1) return absl::OkStatus();
    CombineOwnShare(op, table_.inputs, table_.inputs[0]);
    return MeetLocalDevices();
  }

  absl::Status Show(const at::Tensor& values) {
    table_.inputs[index_] = Flat(values);
    return MeetLocalDevices();
  }

  absl::Status Finish(const at::Tensor& result, const at::Tensor& output) {
    if (result.const_data_ptr() != output.const_data_ptr()) Flat(output).copy_(result);
    return MeetLocalDevices();
  }

  // The first device makes the call, and all return its result.
  absl::Status OnNetwork(absl::FunctionRef<absl::Status()> call) {
    if (index_ == 0) table_.network = call();
    MUSTER_RETURN_IF_ERROR(MeetLocalDevices());
    return table_.network;
  }

  void CombineOwnShare(ReduceOp op, std::span<const at::Tensor> inputs, const at::Tensor& result) {
    const Range share = Share(result.numel(), index_, std::ssize(table_.inputs), kLineFloats);
    std::vector<at::Tensor> slices;
    for (const at::Tensor& input : inputs) slices.push_back(Slice(input, share));
    Combine(op, slices, Slice(result, share));
  }

  absl::StatusOr<std::vector<at::Tensor>> ReduceInParts(const at::Tensor& values, ReduceOp op) {
    MUSTER_RETURN_IF_ERROR(Show(values));
    if (table_.plan.workers() == 1) return table_.inputs;
    MUSTER_RETURN_IF_ERROR(CombineLocally(op));
    MUSTER_RETURN_IF_ERROR(OnNetwork([&]() -> absl::Status {
      MUSTER_ASSIGN_OR_RETURN(table_.parts,
                              table_.peer_collectives.ReduceInParts(table_.inputs[0], op));
      return absl::OkStatus();
    }));
    return table_.parts;
  }

  // Leaves the reduction of this worker's range in `combined`, and the inputs as they are.
  absl::Status ReduceCopy(const at::Tensor& values, std::span<const Range> ranges, ReduceOp op) {
    if (index_ == 0) table_.combined = values.new_empty({values.numel()});
    MUSTER_RETURN_IF_ERROR(Show(values));
    CombineOwnShare(op, table_.inputs, table_.combined);
    MUSTER_RETURN_IF_ERROR(MeetLocalDevices());
    return OnNetwork(
        [&] { return table_.peer_collectives.ReduceRanges(table_.combined, ranges, op); });
  }

  Table& table_;
  int index_;
  int first_rank_;
  int size_;
};

// Owns a worker's CpuCollectives and what they share.
class CpuGroup final : public Group {
 public:
  CpuGroup(const GroupPlan& plan, std::unique_ptr<Links> links) : table_(plan, std::move(links)) {
    for (int index = 0; index < plan.device_counts[plan.worker]; ++index)
      devices_.emplace_back(&table_, index);
  }

  Collective& device(int index) override { return devices_[index]; }

 private:
  Table table_;
  std::deque<CpuCollective> devices_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Group>> ConnectCpuGroup(const GroupPlan& plan) {
  MUSTER_ASSIGN_OR_RETURN(std::unique_ptr<Links> links, ConnectLinks(plan));
  return std::make_unique<CpuGroup>(plan, std::move(links));
}

}  // namespace muster
