#pragma once

#include "worker/comm/collective.h"

namespace muster {

// A group of one device, of any kind, whose every sum is its own value.
class SoloCollective final : public Collective {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }

  absl::Status Broadcast(const at::Tensor&, int) override { return absl::OkStatus(); }
  absl::Status Reduce(const at::Tensor&, ReduceOp, int) override { return absl::OkStatus(); }
  absl::Status AllReduce(const at::Tensor&, ReduceOp) override { return absl::OkStatus(); }
  absl::Status AllGather(const at::Tensor& own, const at::Tensor& all) override {
    all.copy_(own);
    return absl::OkStatus();
  }
  absl::Status ReduceScatter(const at::Tensor& all, const at::Tensor& own, ReduceOp) override {
    return AllGather(all, own);
  }
  absl::Status Exchange(std::span<const Transfer> sends,
                        std::span<const Transfer> receives) override {
    for (size_t at = 0; at < sends.size(); ++at) receives[at].values.copy_(sends[at].values);
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<at::Tensor>> SumInParts(const at::Tensor& values) override {
    return std::vector{values};
  }
  absl::Status MeetLocalDevices() override { return absl::OkStatus(); }
  void Leave() override {}
};

}  // namespace muster
