#include "worker/daemon/order_client.h"

#include <chrono>
#include <deque>
#include <thread>

#include <absl/synchronization/mutex.h>

#include "common/protocol/lane_shape.h"
#include "muster/protocol/v1/order_server.grpc.pb.h"

namespace muster {
namespace {

using protocol::v1::Chunk;
using protocol::v1::OrderService;

// A call costs more than a small model's step, so chunks gather for a while.
constexpr absl::Duration kGatherTime = absl::Milliseconds(20);
constexpr int64_t kCallBytes = 1 << 20;
constexpr int kCallChunks = 10'000;
constexpr int64_t kMaxQueuedBytes = 16 << 20;
constexpr absl::Duration kRetryPause = absl::Milliseconds(100);
// A server that takes no vectors for this long counts as out of reach. So a frozen coordinator can
// pause training for this long once the queue is full, and rarely for a minute or more.
constexpr std::chrono::seconds kFeedTime(10);

absl::Status Outcome(const grpc::Status& status) {
  if (status.ok()) return absl::OkStatus();
  return absl::AbortedError("the order server failed: " + status.error_message());
}

// The OrderLink that calls the coordinator over gRPC, and sends chunks on a thread of its own.
class OrderClient final : public OrderLink {
 public:
  OrderClient(std::unique_ptr<OrderService::Stub> stub, protocol::v1::LaneKey key,
              const std::stop_token& abort)
      : stub_(std::move(stub)), key_(std::move(key)), on_abort_(abort, [this] { Close(); }) {
    sender_ = std::jthread([this] { Send(); });
  }
  OrderClient(const OrderClient&) = delete;
  OrderClient& operator=(const OrderClient&) = delete;
  ~OrderClient() override { Close(); }

  absl::Status Open(int index, const LaneShape& shape, const stored::v1::Lane& lane,
                    int64_t steps) override {
    protocol::v1::OpenRequest request;
    *request.mutable_key() = KeyOf(index);
    *request.mutable_shape() = shape;
    request.set_epoch(lane.epochs_size());
    if (!lane.epochs().empty()) request.set_lineage(lane.epochs().rbegin()->lineage());
    request.set_steps(steps);
    Call call(this);
    // The session may be back a moment before this channel is.
    call.context.set_wait_for_ready(true);
    protocol::v1::OpenResponse reply;
    const auto stream = stub_->Open(&call.context, &reply);
    const std::string bytes = lane.scan().SerializeAsString();
    for (size_t at = 0; at <= bytes.size(); at += kScanPieceBytes) {
      request.set_piece(std::string_view(bytes).substr(at, kScanPieceBytes));
      stream->Write(request);
      request.Clear();
    }
    stream->WritesDone();
    return Outcome(stream->Finish());
  }

  void Post(Chunk chunk) override {
    const auto has_room = [&] {
      mutex_.AssertReaderHeld();
      return closed_ || queued_bytes_ < kMaxQueuedBytes;
    };
    const absl::MutexLock lock(mutex_, absl::Condition(&has_room));
    if (closed_) return;
    if (failing_) chunk.set_allocated_values(nullptr);
    queued_bytes_ += std::ssize(chunk.values());
    queue_.push_back(std::move(chunk));
    ++posted_;
  }

  void Flush() override {
    const absl::MutexLock lock(mutex_);
    const int64_t wanted = wanted_ = posted_;
    const auto settled = [&] {
      mutex_.AssertReaderHeld();
      return closed_ || failing_ || sent_ >= wanted;
    };
    mutex_.Await(absl::Condition(&settled));
  }

  absl::StatusOr<stored::v1::Scan> Collect(int index, int64_t steps) override {
    Flush();
    if (const absl::MutexLock lock(mutex_); failing_)
      return absl::AbortedError("the order server is out of reach");
    protocol::v1::CollectRequest request;
    *request.mutable_key() = KeyOf(index);
    request.set_steps(steps);
    Call call(this);
    const auto stream = stub_->Collect(&call.context, request);
    std::string bytes;
    for (protocol::v1::CollectResponse next; stream->Read(&next);) bytes += next.piece();
    if (absl::Status status = Outcome(stream->Finish()); !status.ok()) return status;
    stored::v1::Scan scan;
    if (!scan.ParseFromString(bytes)) return absl::AbortedError("the order server's scan is torn");
    return scan;
  }

  std::optional<double> sum_norm() const override {
    const absl::MutexLock lock(mutex_);
    return sum_norm_;
  }

 private:
  // Is cancelled when the client closes.
  struct Call {
    explicit Call(const OrderClient* client)
        : cancel(client->stop_.get_token(), [this] { context.TryCancel(); }) {}

    grpc::ClientContext context;
    std::stop_callback<std::function<void()>> cancel;
  };

  protocol::v1::LaneKey KeyOf(int index) const {
    protocol::v1::LaneKey key = key_;
    key.set_lane(index);
    return key;
  }

  void Close() {
    stop_.request_stop();
    const absl::MutexLock lock(mutex_);
    closed_ = true;
  }

  // Adds to a request that may hold the chunks of a failed one. False once the client is closed.
  bool Gather(protocol::v1::FeedRequest& request) {
    const auto has_work = [&] {
      mutex_.AssertReaderHeld();
      return closed_ || failing_ || !queue_.empty();
    };
    const auto urgent = [&] {
      mutex_.AssertReaderHeld();
      return closed_ || (!failing_ && (wanted_ > sent_ || queued_bytes_ >= kCallBytes ||
                                       std::ssize(queue_) >= kCallChunks));
    };
    const absl::MutexLock lock(mutex_, absl::Condition(&has_work));
    mutex_.AwaitWithTimeout(absl::Condition(&urgent), failing_ ? kRetryPause : kGatherTime);
    for (int64_t bytes = 0;
         !queue_.empty() && bytes < kCallBytes && request.chunks_size() < kCallChunks;
         queue_.pop_front()) {
      bytes += std::ssize(queue_.front().values());
      queued_bytes_ -= std::ssize(queue_.front().values());
      *request.add_chunks() = std::move(queue_.front());
    }
    return !closed_;
  }

  // After a failure, the server must still hear which rows it should not wait for.
  void Send() {
    protocol::v1::FeedRequest request;
    request.set_job_uid(key_.job_uid());
    request.set_generation(key_.generation());
    for (bool first = true; Gather(request); first = false) {
      Call call(this);
      // As in Open, which not every worker calls. Later calls fail at once, so training goes on.
      call.context.set_wait_for_ready(first);
      call.context.set_deadline(std::chrono::system_clock::now() + kFeedTime);
      protocol::v1::FeedResponse reply;
      const bool arrived = stub_->Feed(&call.context, request, &reply).ok();
      const absl::MutexLock lock(mutex_);
      failing_ = !arrived;
      if (arrived) {
        sum_norm_ = reply.sum_norm();
        sent_ += request.chunks_size();
        request.clear_chunks();
        continue;
      }
      for (Chunk& chunk : *request.mutable_chunks()) chunk.set_allocated_values(nullptr);
      for (Chunk& chunk : queue_) chunk.set_allocated_values(nullptr);
      queued_bytes_ = 0;
      sum_norm_.reset();
    }
  }

  std::unique_ptr<OrderService::Stub> stub_;
  protocol::v1::LaneKey key_;
  std::stop_source stop_;

  mutable absl::Mutex mutex_;
  std::deque<Chunk> queue_ ABSL_GUARDED_BY(mutex_);
  int64_t queued_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // Counts of chunks.
  int64_t posted_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t wanted_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t sent_ ABSL_GUARDED_BY(mutex_) = 0;
  bool failing_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<double> sum_norm_ ABSL_GUARDED_BY(mutex_);

  std::stop_callback<std::function<void()>> on_abort_;
  // Last, so that it ends while the rest still exists.
  std::jthread sender_;
};

}  // namespace

std::unique_ptr<OrderLink> MakeOrderClient(const std::shared_ptr<grpc::Channel>& channel,
                                           const std::string& job_uid, int64_t generation,
                                           const std::stop_token& abort) {
  protocol::v1::LaneKey key;
  key.set_job_uid(job_uid);
  key.set_generation(generation);
  return std::make_unique<OrderClient>(OrderService::NewStub(channel), std::move(key), abort);
}

}  // namespace muster
