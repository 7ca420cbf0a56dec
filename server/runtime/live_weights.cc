#include "server/runtime/live_weights.h"

#include <filesystem>

#include "common/base/status.h"
#include "common/storage/scratch_file.h"

namespace muster {
namespace {

// The coordinator's state may be on the same disk, and it stops if that fills up.
bool HasRoomFor(int64_t bytes) {
  std::error_code error;
  const std::filesystem::space_info space =
      std::filesystem::space(std::filesystem::temp_directory_path(error), error);
  return !error && std::cmp_less(bytes, space.available / 2);
}

}  // namespace

std::optional<Weights> LiveWeights::Delivery::Since(int64_t request) const {
  const absl::MutexLock lock(mutex_);
  return request_ >= request ? weights_ : std::nullopt;
}

std::shared_ptr<const LiveWeights::Delivery> LiveWeights::Expect(const std::string& job_uid) {
  const absl::MutexLock lock(mutex_);
  std::erase_if(deliveries_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Delivery> delivery = deliveries_[job_uid].lock();
  if (delivery == nullptr) deliveries_[job_uid] = delivery = std::make_shared<Delivery>();
  return delivery;
}

absl::Status LiveWeights::Receive(const protocol::v1::SendWeightsRequest& first,
                                  absl::FunctionRef<const std::string*()> next) {
  absl::ReleasableMutexLock lookup(mutex_);
  const std::shared_ptr<Delivery> delivery = deliveries_[first.seat().job_uid()].lock();
  lookup.Release();
  if (delivery == nullptr) return absl::AbortedError("nobody waits for the weights");
  if (!HasRoomFor(first.size_bytes())) return Refused("the coordinator's $TMPDIR is too full");
  int64_t left = first.size_bytes() + kMaxSafetensorsHeaderBytes;
  const auto receive = [&](Store::Sink append) -> absl::Status {
    while (const std::string* piece = next()) {
      left -= std::ssize(*piece);
      if (left < 0) return Invalid("the weights are larger than announced");
      MUSTER_RETURN_IF_ERROR(append(*piece));
    }
    return absl::OkStatus();
  };
  MUSTER_ASSIGN_OR_RETURN(auto bytes, MapScratchFile(receive));
  MUSTER_ASSIGN_OR_RETURN(auto file, SafetensorsFile::From("the weights", std::move(bytes)));
  const absl::MutexLock lock(delivery->mutex_);
  delivery->request_ = first.request();
  delivery->weights_ = Weights{std::move(file), first.step()};
  return absl::OkStatus();
}

}  // namespace muster
