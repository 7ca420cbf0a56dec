#include "server/relay/exchange.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/base/status.h"
#include "common/protocol/wire_format.h"

namespace muster {
namespace {

using protocol::v1::Call;

template <typename T>
void AddTo(const std::vector<T>& values, double* sum) {
  std::transform(values.begin(), values.end(), sum, sum, std::plus());
}

}  // namespace

absl::Status Exchange::Join(const Call& call) {
  const absl::MutexLock lock(mutex_);
  MUSTER_RETURN_IF_ERROR(status_);
  if (call.count() < 0 || call.count() > wire::kCallValues) {
    return Invalid("a call has at most ", wire::kCallValues, " values, not ", call.count());
  }
  if (call.kind() != call_.kind() || call.format() != call_.format() ||
      call.count() != call_.count()) {
    return Invalid("the members disagree on what call ", call.number(), " holds");
  }
  if (call.rank() < 0 || call.rank() >= std::ssize(joined_) || joined_[call.rank()]) {
    return Invalid("rank ", call.rank(), " is taken, or not in the generation");
  }
  joined_[call.rank()] = true;
  if (call.kind() == Call::COPY) {
    copy_.resize(call.count());
  } else {
    sum_.resize(call.count());
  }
  return absl::OkStatus();
}

int64_t Exchange::pieces() const {
  return (call_.count() + wire::kPieceValues - 1) / wire::kPieceValues;
}

int64_t Exchange::ValuesIn(int64_t piece) const {
  return std::min(wire::kPieceValues, call_.count() - piece * wire::kPieceValues);
}

int64_t Exchange::BytesIn(int64_t piece) const {
  const int64_t count = ValuesIn(piece);
  if (call_.kind() == Call::SUM_FLOATS) return wire::EncodedBytes(call_.format(), count);
  return call_.kind() == Call::COPY ? count : count * int64_t{sizeof(double)};
}

absl::Status Exchange::Add(int64_t piece, std::string_view bytes) {
  if (piece >= pieces() || std::ssize(bytes) != BytesIn(piece)) {
    return Invalid("piece ", piece, " cannot have ", bytes.size(), " bytes");
  }
  const int64_t first = piece * wire::kPieceValues;
  const absl::MutexLock lock(mutex_);
  MUSTER_RETURN_IF_ERROR(status_);
  if (call_.kind() == Call::COPY) {
    std::ranges::copy(bytes, &copy_[first]);
  } else if (call_.kind() == Call::SUM_FLOATS) {
    std::vector<float> values(ValuesIn(piece));
    wire::AddDecoded(call_.format(), std::span(bytes).data(), 1, values);
    AddTo(values, &sum_[first]);
  } else {
    std::vector<double> values(ValuesIn(piece));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    AddTo(values, &sum_[first]);
  }
  return absl::OkStatus();
}

void Exchange::Arrive(Waiter waiter) {
  absl::ReleasableMutexLock lock(mutex_);
  waiters_.push_back(std::move(waiter));
  if (status_.ok() && waiters_.size() < joined_.size()) return;
  const std::vector<Waiter> released = std::exchange(waiters_, {});
  const absl::Status status = status_;
  lock.Release();
  for (const Waiter& each : released) each(status);
}

absl::Status Exchange::Read(int64_t piece, int rank,
                            protocol::v1::ExchangeResponse& response) const {
  const int64_t first = piece * wire::kPieceValues;
  response.Clear();
  std::string& bytes = *response.mutable_piece();
  bytes.resize(BytesIn(piece));
  const absl::ReaderMutexLock lock(mutex_);
  MUSTER_RETURN_IF_ERROR(status_);
  if (call_.kind() == Call::COPY) {
    std::memcpy(bytes.data(), &copy_[first], bytes.size());
  } else if (call_.kind() == Call::SUM_FLOATS) {
    std::vector<float> values(&sum_[first], &sum_[first] + ValuesIn(piece));
    wire::Encode(call_.format(), values, bytes.data());
    if (wire::Rounds(call_.format()) && piece % std::ssize(joined_) == rank) {
      wire::AddDecoded(call_.format(), std::span(bytes).data(), -1, values);
      response.mutable_remainder()->resize(bytes.size());
      wire::Encode(call_.format(), values, response.mutable_remainder()->data());
    }
  } else {
    std::memcpy(bytes.data(), &sum_[first], bytes.size());
  }
  return absl::OkStatus();
}

void Exchange::Fail(const absl::Status& status) {
  absl::ReleasableMutexLock lock(mutex_);
  status_.Update(status);
  sum_ = std::vector<double>();
  copy_ = std::vector<char>();
  const std::vector<Waiter> released = std::exchange(waiters_, {});
  lock.Release();
  for (const Waiter& each : released) each(status);
}

int64_t Exchange::held_bytes() const {
  const absl::MutexLock lock(mutex_);
  return static_cast<int64_t>(sum_.capacity() * sizeof(double) + copy_.capacity());
}

}  // namespace muster
