#include "worker/averaging/round_orders.h"

#include <numeric>

#include "common/base/status.h"

namespace muster {
namespace {

using stored::v1::Balance;

int64_t StepsOf(const TrainingState& state, int partition) {
  return state.counters().rounds().partitions(partition).steps();
}

// A lane for each partition, with only its new epochs, and a scan if it has changed.
std::string Encode(const Balance& before, const ChangedLanes& changed) {
  Balance news;
  for (const auto& [partition, lane] : changed) {
    while (news.lanes_size() <= partition) news.add_lanes();
    news.mutable_lanes(partition)->mutable_epochs()->Add(
        lane.epochs().begin() + before.lanes(partition).epochs_size(), lane.epochs().end());
    *news.mutable_lanes(partition)->mutable_scan() = lane.scan();
  }
  return news.SerializeAsString();
}

absl::Status Apply(const std::string& bytes, Balance& balance) {
  Balance news;
  if (!news.ParseFromString(bytes) || news.lanes_size() > balance.lanes_size()) {
    return absl::AbortedError("a worker's orders are torn");
  }
  for (int partition = 0; partition < news.lanes_size(); ++partition) {
    if (news.lanes(partition).has_scan()) balance.mutable_lanes(partition)->clear_scan();
    balance.mutable_lanes(partition)->MergeFrom(news.lanes(partition));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status OpenOwnLanes(const RoundContext& context, const TrainingState& state) {
  if (context.order_link == nullptr) return absl::OkStatus();
  for (const int partition : context.member().partitions()) {
    MUSTER_RETURN_IF_ERROR(context.workload.lanes->Open(*context.order_link, partition,
                                                        state.balance()->lanes(partition),
                                                        StepsOf(state, partition)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Balance>> ShareLanes(const RoundContext& context,
                                                          const TrainingState& state,
                                                          const ChangedLanes& own) {
  if (context.order_link == nullptr) return state.balance();
  const std::string own_bytes = Encode(*state.balance(), own);
  std::vector<double> sizes(context.generation.members_size());
  sizes[context.rank()] = static_cast<double>(own_bytes.size());
  MUSTER_RETURN_IF_ERROR(context.Sum(sizes));
  if (std::ranges::max(sizes) == 0) return state.balance();

  auto balance = std::make_shared<Balance>(*state.balance());
  for (int rank = 0; rank < std::ssize(sizes); ++rank) {
    std::vector<int> others(sizes.size());
    std::iota(others.begin(), others.end(), 0);
    std::erase(others, rank);
    std::string bytes =
        rank == context.rank() ? own_bytes : std::string(static_cast<size_t>(sizes[rank]), '\0');
    MUSTER_RETURN_IF_ERROR(context.transport->Copy(bytes.data(), std::ssize(bytes), rank, others));
    MUSTER_RETURN_IF_ERROR(Apply(bytes, *balance));
  }
  return balance;
}

absl::Status RefreshLanes(const RoundContext& context, TrainingState& state) {
  if (context.order_link == nullptr) return absl::OkStatus();
  ChangedLanes own;
  for (const int partition : context.member().partitions()) {
    own[partition] = state.balance()->lanes(partition);
    context.workload.lanes->Refresh(*context.order_link, partition, own[partition],
                                    StepsOf(state, partition));
  }
  MUSTER_ASSIGN_OR_RETURN(auto balance, ShareLanes(context, state, own));
  state.set_balance(std::move(balance));
  return absl::OkStatus();
}

}  // namespace muster
