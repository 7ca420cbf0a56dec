#include "worker/comm/gloo/peer_collectives.h"

#include <algorithm>
#include <deque>

#include "common/base/status.h"
#include "worker/base/allocate.h"
#include "worker/comm/gloo/combine.h"

namespace muster {
namespace {

// Up to here, sending all to all costs less than the second round of reduce-scatter and gather.
constexpr size_t kOneRoundBytes = 256 << 10;
// What arrives at once from all peers together. Smaller pieces wait on each other's round trips,
// and larger ones fall out of the cache.
constexpr int64_t kArrivingMessages = 4;
// A piece travels in messages of this size.
constexpr int64_t kMessageBytes = 1 << 20;

void AddMessages(int peer, const at::Tensor& values, std::vector<Links::Message>& messages) {
  for (const Range message : Pieces(values.numel(), kMessageBytes / values.element_size())) {
    messages.push_back({peer, Slice(values, message)});
  }
}

}  // namespace

// A binomial tree: the workers that have the values double in each round.
absl::Status PeerCollectives::Broadcast(const at::Tensor& values, int root) {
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

absl::StatusOr<std::vector<at::Tensor>> PeerCollectives::StartCollecting(
    const at::Tensor& values, std::span<const Range> ranges, at::Tensor& space) {
  const int64_t size = ranges[worker_].size();
  const int64_t bytes = size * (workers_ - 1) * values.element_size();
  if (!space.defined() || space.numel() < bytes) space = AllocateZeros(bytes, at::kByte, at::kCPU);
  const at::Tensor received = Slice(space, {0, bytes}).view(values.scalar_type());

  std::vector<at::Tensor> versions(workers_);
  versions[worker_] = Slice(values, ranges[worker_]);
  std::vector<Links::Message> sends;
  std::vector<Links::Message> receives;
  for (int distance = 1; distance < workers_; ++distance) {
    const int peer = Peer(distance);
    versions[peer] = Slice(received, {size * (distance - 1), size * distance});
    AddMessages(peer, Slice(values, ranges[peer]), sends);
    AddMessages(peer, versions[peer], receives);
  }
  MUSTER_RETURN_IF_ERROR(links_->StartIntoScratch(sends, receives));
  return versions;
}

// Goes piece by piece, so that each is added while it is still in the cache, and while the next
// is on its way.
absl::Status PeerCollectives::ReduceRanges(const at::Tensor& values, std::span<const Range> ranges,
                                           ReduceOp op) {
  if (workers_ == 1) return absl::OkStatus();
  const int64_t piece = std::max<int64_t>(kArrivingMessages / (workers_ - 1), 1) * kMessageBytes /
                        values.element_size();
  const int64_t longest = std::ranges::max(ranges, {}, &Range::size).size();
  std::deque<std::vector<at::Tensor>> arriving;
  for (int64_t started = 0; started < longest || !arriving.empty();) {
    if (started < longest && arriving.size() < spaces_.size()) {
      std::vector<Range> pieces(ranges.begin(), ranges.end());
      for (auto& [begin, end] : pieces) {
        begin = std::min(begin + started, end);
        end = std::min(begin + piece, end);
      }
      MUSTER_ASSIGN_OR_RETURN(
          arriving.emplace_back(),
          StartCollecting(values, pieces, spaces_[started / piece % spaces_.size()]));
      started += piece;
    } else {
      MUSTER_RETURN_IF_ERROR(links_->Finish());
      Combine(op, arriving.front(), arriving.front()[worker_]);
      arriving.pop_front();
    }
  }
  return absl::OkStatus();
}

absl::Status PeerCollectives::GatherRanges(const at::Tensor& values,
                                           std::span<const Range> ranges) {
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

absl::StatusOr<std::vector<at::Tensor>> PeerCollectives::ReduceInParts(const at::Tensor& values,
                                                                       ReduceOp op) {
  const Range whole{0, values.numel()};
  std::vector<Range> ranges(workers_, whole);
  if (workers_ > 1 && values.nbytes() * (workers_ - 1) <= kOneRoundBytes) {
    MUSTER_ASSIGN_OR_RETURN(std::vector<at::Tensor> versions,
                            StartCollecting(values, ranges, spaces_[0]));
    MUSTER_RETURN_IF_ERROR(links_->Finish());
    return versions;
  }

  // Two workers would move the same bytes in two rounds as they do in one.
  const bool scatter = workers_ > 2;
  for (int worker = 0; scatter && worker < workers_; ++worker) {
    ranges[worker] = Share(whole.size(), worker, workers_, kLineFloats);
  }
  MUSTER_RETURN_IF_ERROR(ReduceRanges(values, ranges, op));
  if (scatter) MUSTER_RETURN_IF_ERROR(GatherRanges(values, ranges));
  return std::vector{Slice(values, whole)};
}

}  // namespace muster
