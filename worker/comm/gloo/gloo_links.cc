#include <pthread.h>
#include <sched.h>

#include <chrono>
#include <deque>
#include <mutex>
#include <ranges>

#include <ATen/ops/empty.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "worker/comm/abandonable.h"
#include "worker/comm/gloo/c10d_store.h"
#include "worker/comm/gloo/links.h"
#include "worker/comm/gloo/peer_port.h"

namespace muster {
namespace {

constexpr std::chrono::seconds kConnectTimeout(20);
// The coordinator decides when a wait has lasted too long.
constexpr std::chrono::hours kNoTimeout(24 * 365);
constexpr int kDataTag = 0;
constexpr int kUnusedTag = 1;

// Links that use the sends and receives of LibTorch's Gloo backend.
class GlooLinks final : public Links {
 public:
  GlooLinks(c10::intrusive_ptr<c10d::Backend> group, const std::stop_token& abort)
      : group_(std::move(group)), abort_(abort), on_abort_(abort, [this] { AbortTransfers(); }) {}

  absl::Status Start(std::span<const Message> sends, std::span<const Message> receives) override {
    return OrGiveUp([&] {
      const std::scoped_lock lock(mutex_);
      Batch& batch = batches_.emplace_back();
      std::vector<at::Tensor> buffer(1);
      // Gloo sends only when the peer has posted its receive, so receives go first.
      for (const bool receiving : {true, false}) {
        for (const auto& [peer, values] : receiving ? receives : sends) {
          if (values.numel() == 0) continue;
          buffer[0] = values;
          batch.push_back(receiving ? group_->recv(buffer, peer, kDataTag)
                                    : group_->send(buffer, peer, kDataTag));
        }
      }
      return absl::OkStatus();
    });
  }

  absl::Status Finish() override {
    return OrGiveUp([&] {
      for (const auto& transfer : batches_.front()) {
        if (abort_.stop_requested() || !transfer->wait(kNoTimeout)) return GroupAborted();
      }
      const std::scoped_lock lock(mutex_);
      batches_.pop_front();
      return absl::OkStatus();
    });
  }

  void Close() override {
    CloseConnections();
    const std::scoped_lock lock(mutex_);
    batches_.clear();
  }

 private:
  using Batch = std::vector<c10::intrusive_ptr<c10d::Work>>;

  absl::Status OrGiveUp(absl::FunctionRef<absl::Status()> work) {
    const absl::Status status = CatchErrors(work);
    if (status.ok()) return status;
    Close();
    return At("the exchange with a peer failed", status);
  }

  // Closing the connections would not do: it does not wake a transfer that is half done.
  void AbortTransfers() {
    const std::scoped_lock lock(mutex_);
    for (const auto& transfer : batches_ | std::views::join) transfer->abort();
  }

  // Keeps Gloo from touching the tensors again. ProcessGroupGloo::abort() does nothing, but a
  // receive that times out closes every connection.
  void CloseConnections() {
    std::vector<at::Tensor> buffer = {at::empty({1})};
    for (int peer = 0; peer < group_->getSize(); ++peer) {
      if (peer == group_->getRank()) continue;
      try {
        group_->recv(buffer, peer, kUnusedTag)->wait(std::chrono::milliseconds(1));
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): failing is the point.
      }
    }
  }

  c10::intrusive_ptr<c10d::Backend> group_;
  std::mutex mutex_;
  // Only the caller changes this, under the mutex.
  std::deque<Batch> batches_;
  std::stop_token abort_;
  std::stop_callback<std::function<void()>> on_abort_;
};

// Gloo's socket thread spins on a lock that a sender holds across its system calls. If waking it
// preempts that sender, it spins for a whole time slice, which is most of the cost of a small
// message. A batch thread never preempts, and threads inherit the policy from their creator.
void KeepNewThreadsFromPreempting() {
  const sched_param unused{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &unused);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Links>> ConnectGloo(const GroupPlan& plan) {
  if (plan.workers() == 1) return nullptr;
  const auto connect = [plan]() -> absl::StatusOr<std::unique_ptr<Links>> {
    KeepNewThreadsFromPreempting();
    auto options = c10d::ProcessGroupGloo::Options::create(kConnectTimeout);
    options->threads = 1;
    PeerPort port(plan.workers(), plan.own_user_only);
    MUSTER_RETURN_IF_ERROR(port.Open(
        [&] { options->devices = {c10d::ProcessGroupGloo::createDeviceForHostname(plan.host)}; }));
    const auto store = c10::make_intrusive<C10dStore>(plan.store, plan.worker, plan.workers());
    return std::make_unique<GlooLinks>(
        c10::make_intrusive<c10d::ProcessGroupGloo>(store, plan.worker, plan.workers(), options),
        plan.abort);
  };
  return RunAbandonably<std::unique_ptr<Links>>(connect, plan.abort);
}

}  // namespace muster
