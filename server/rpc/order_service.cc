#include <limits>
#include <thread>

#include <absl/synchronization/notification.h>

#include "common/base/status.h"
#include "muster/protocol/v1/order_server.grpc.pb.h"
#include "server/ordering/order_server.h"
#include "server/rpc/calls.h"
#include "server/rpc/services.h"
#include "server/rpc/worker_gate.h"

namespace muster {
namespace {

using grpc::ServerContext;

constexpr absl::Duration kSweepInterval = absl::Seconds(1);
// Protocol Buffers' own limit.
constexpr size_t kMaxScanBytes = std::numeric_limits<int32_t>::max();

// Checks who the calling workers are, and passes their calls to the OrderServer.
class OrderService final : public protocol::v1::OrderService::Service {
 public:
  OrderService(Coordinator* coordinator, const Guard* guard)
      : coordinator_(*coordinator),
        guard_(*guard),
        server_([coordinator](const std::string& job_uid) {
          return coordinator->Peek([&](const Cluster& cluster) -> std::optional<int64_t> {
            const JobRun* run = cluster.FindLive(job_uid);
            if (run == nullptr) return std::nullopt;
            return run->record().running().number();
          });
        }) {}

  ~OrderService() override { stopping_.Notify(); }

  grpc::Status Open(ServerContext* context, grpc::ServerReader<protocol::v1::OpenRequest>* stream,
                    protocol::v1::OpenResponse* /*reply*/) override {
    protocol::v1::OpenRequest first;
    if (!stream->Read(&first)) return grpc::Status::CANCELLED;
    if (const absl::Status seated = Check(*context, first.key().job_uid()); !seated.ok())
      return ToGrpc(seated);
    std::string bytes = first.piece();
    for (protocol::v1::OpenRequest next; bytes.size() <= kMaxScanBytes && stream->Read(&next);) {
      bytes += next.piece();
    }
    stored::v1::Scan scan;
    if (!scan.ParseFromString(bytes)) return ToGrpc(Invalid("the scan cannot be read"));
    return ToGrpc(server_.Open(first, scan));
  }

  grpc::Status Feed(ServerContext* context, const protocol::v1::FeedRequest* request,
                    protocol::v1::FeedResponse* reply) override {
    if (const absl::Status seated = Check(*context, request->job_uid()); !seated.ok())
      return ToGrpc(seated);
    const absl::StatusOr<double> norm = server_.Feed(*request, CallerLeft(context));
    reply->set_sum_norm(norm.value_or(0));
    return ToGrpc(norm.status());
  }

  grpc::Status Collect(ServerContext* context, const protocol::v1::CollectRequest* request,
                       grpc::ServerWriter<protocol::v1::CollectResponse>* stream) override {
    if (const absl::Status seated = Check(*context, request->key().job_uid()); !seated.ok())
      return ToGrpc(seated);
    const absl::StatusOr<stored::v1::Scan> scan = server_.Collect(*request, CallerLeft(context));
    if (!scan.ok()) return ToGrpc(scan.status());
    const std::string bytes = scan->SerializeAsString();
    protocol::v1::CollectResponse response;
    for (size_t at = 0; at < bytes.size(); at += kScanPieceBytes) {
      response.set_piece(std::string_view(bytes).substr(at, kScanPieceBytes));
      if (!stream->Write(response)) return grpc::Status::CANCELLED;
    }
    return grpc::Status::OK;
  }

 private:
  absl::Status Check(const ServerContext& context, const std::string& job_uid) const {
    return WorkerGate(coordinator_, guard_, context).CheckJob(job_uid);
  }

  Coordinator& coordinator_;
  const Guard& guard_;
  OrderServer server_;
  absl::Notification stopping_;
  std::jthread sweeper_{[this] {
    while (!stopping_.WaitForNotificationWithTimeout(kSweepInterval)) server_.ForgetEndedJobs();
  }};
};

}  // namespace

std::unique_ptr<grpc::Service> MakeOrderService(Coordinator* coordinator, const Guard* guard) {
  return std::make_unique<OrderService>(coordinator, guard);
}

}  // namespace muster
