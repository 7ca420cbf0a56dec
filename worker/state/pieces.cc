#include "worker/state/pieces.h"

#include <algorithm>
#include <string>
#include <utility>

#include <ATen/ops/from_blob.h>

#include "common/base/status.h"

namespace muster {

absl::Status Channel::Move(std::span<const Piece> pieces) const {
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  std::vector<std::pair<at::Tensor, at::Tensor>> arrivals;
  for (const auto& [from, to, values] : pieces) {
    if (to.empty()) continue;
    const bool is_for_us = std::ranges::count(to, rank_) > 0;
    const at::Tensor staged = is_for_us || from == rank_ ? values.to(device_) : values;
    if (transport_ != nullptr) {
      MUSTER_RETURN_IF_ERROR(
          transport_->Copy(staged.data_ptr(), static_cast<int64_t>(staged.nbytes()), from, to));
    } else if (to.size() > 1) {
      MUSTER_RETURN_IF_ERROR(collective_->Broadcast(staged, from));
    } else if (from == rank_) {
      sends.push_back({to.front(), staged});
    } else if (is_for_us) {
      receives.push_back({from, staged});
    }
    if (is_for_us && !staged.is_same(values)) arrivals.emplace_back(values, staged);
  }
  // The devices of a worker meet in this call, so one that has no piece makes it too.
  if (collective_ != nullptr) MUSTER_RETURN_IF_ERROR(collective_->Exchange(sends, receives));
  for (const auto& [values, staged] : arrivals) values.copy_(staged);
  return absl::OkStatus();
}

absl::Status Channel::Share(void* bytes, size_t size, int from) const {
  Piece piece{from, {}, at::from_blob(bytes, {static_cast<int64_t>(size)}, at::kByte)};
  for (int rank = 0; rank < size_; ++rank) {
    if (rank != from) piece.to.push_back(rank);
  }
  return Move({&piece, 1});
}

absl::Status Channel::Share(google::protobuf::MessageLite& message, int from) const {
  std::string bytes = rank_ == from ? message.SerializeAsString() : "";
  uint64_t size = bytes.size();
  MUSTER_RETURN_IF_ERROR(Share(&size, sizeof(size), from));
  bytes.resize(size);
  if (size > 0) MUSTER_RETURN_IF_ERROR(Share(bytes.data(), size, from));
  return message.ParseFromString(bytes) ? absl::OkStatus()
                                        : absl::AbortedError("a peer's state is torn");
}

absl::StatusOr<std::vector<int64_t>> Channel::ShareAll(const std::vector<int64_t>& own) const {
  std::vector<int64_t> all(own.size() * size_);
  std::ranges::copy(own, all.begin() + std::ssize(own) * rank_);
  const at::Tensor here = at::from_blob(all.data(), {std::ssize(all)}, at::kLong);
  const at::Tensor staged = here.to(device_);
  MUSTER_RETURN_IF_ERROR(collective_->AllReduce(staged, ReduceOp::kSum));
  here.copy_(staged);
  return all;
}

}  // namespace muster
