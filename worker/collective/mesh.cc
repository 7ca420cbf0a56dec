#include "worker/collective/mesh.h"

#include "common/status.h"
#include "worker/collective/combine.h"
#include "worker/device/allocate.h"

namespace muster {
namespace {

// Up to here, sending all to all costs less than the second round of reduce-scatter and gather.
constexpr size_t kOneRoundBytes = 256 << 10;

}  // namespace

// A binomial tree: the workers that have the values double in each round.
absl::Status Mesh::Broadcast(const at::Tensor& values, int root) {
  const int place = (worker_ - root + workers_) % workers_;
  for (int have = 1; have < workers_; have *= 2) {
    if (place < have && place + have < workers_) {
      const Links::Message send{Peer(have), values};
      MUSTER_RETURN_IF_ERROR(links_->Exchange({&send, 1}, {}));
    } else if (place >= have && place < 2 * have) {
      const Links::Message receive{Peer(workers_ - have), values};
      MUSTER_RETURN_IF_ERROR(links_->Exchange({}, {&receive, 1}));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<at::Tensor>> Mesh::Collect(const at::Tensor& values,
                                                      std::span<const Range> ranges) {
  std::vector<at::Tensor> versions(workers_);
  versions[worker_] = Slice(values, ranges[worker_]);
  if (workers_ == 1) return versions;

  const int64_t size = ranges[worker_].size();
  const int64_t bytes = size * (workers_ - 1) * values.element_size();
  if (!received_.defined() || received_.numel() < bytes)
    received_ = AllocateZeros(bytes, at::kByte, at::kCPU);
  const at::Tensor space = Slice(received_, {0, bytes}).view(values.scalar_type());
  std::vector<Links::Message> sends;
  std::vector<Links::Message> receives;
  for (int distance = 1; distance < workers_; ++distance) {
    const int peer = Peer(distance);
    versions[peer] = Slice(space, {size * (distance - 1), size * distance});
    sends.push_back({peer, Slice(values, ranges[peer])});
    receives.push_back({peer, versions[peer]});
  }
  MUSTER_RETURN_IF_ERROR(links_->Exchange(sends, receives));
  return versions;
}

absl::Status Mesh::ReduceRanges(const at::Tensor& values, std::span<const Range> ranges,
                                ReduceOp op) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<at::Tensor> versions, Collect(values, ranges));
  Combine(op, versions, versions[worker_]);
  return absl::OkStatus();
}

absl::Status Mesh::GatherRanges(const at::Tensor& values, std::span<const Range> ranges) {
  if (workers_ == 1) return absl::OkStatus();
  std::vector<Links::Message> sends;
  std::vector<Links::Message> receives;
  for (int distance = 1; distance < workers_; ++distance) {
    const int peer = Peer(distance);
    sends.push_back({peer, Slice(values, ranges[worker_])});
    receives.push_back({peer, Slice(values, ranges[peer])});
  }
  return links_->Exchange(sends, receives);
}

absl::StatusOr<std::vector<at::Tensor>> Mesh::ReduceInParts(const at::Tensor& values, ReduceOp op) {
  const Range whole{0, values.numel()};
  std::vector<Range> ranges(workers_, whole);
  // Two workers move the same bytes either way.
  if (workers_ <= 2 || values.nbytes() * (workers_ - 1) <= kOneRoundBytes)
    return Collect(values, ranges);

  for (int worker = 0; worker < workers_; ++worker) {
    ranges[worker] = Share(whole.size(), worker, workers_, kLineFloats);
  }
  MUSTER_RETURN_IF_ERROR(ReduceRanges(values, ranges, op));
  MUSTER_RETURN_IF_ERROR(GatherRanges(values, ranges));
  return std::vector{Slice(values, whole)};
}

}  // namespace muster
