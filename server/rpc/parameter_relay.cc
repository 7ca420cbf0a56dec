#include <memory>

#include "common/base/status.h"
#include "common/net/rpc/rpc.h"
#include "muster/protocol/v1/parameter_relay.grpc.pb.h"
#include "server/relay/exchanges.h"
#include "server/relay/job_files.h"
#include "server/rpc/services.h"
#include "server/rpc/worker_gate.h"

namespace muster {
namespace {

using protocol::v1::ExchangeRequest;
using protocol::v1::ExchangeResponse;
using protocol::v1::RelayService;

// One member's part in an exchange. It has one piece in hand at a time, and costs no thread. At any
// moment it either has one read or write pending, or is the exchange's waiter.
class Member final : public grpc::ServerBidiReactor<ExchangeRequest, ExchangeResponse> {
 public:
  Member(Exchanges& exchanges, WorkerGate gate) : exchanges_(exchanges), gate_(std::move(gate)) {
    StartRead(&request_);
  }

 private:
  static absl::Status Left() { return absl::AbortedError("a worker has left the exchange"); }

  void OnReadDone(bool ok) override {
    if (const absl::Status status = ok ? Take() : Left(); !status.ok()) {
      End(status);
    } else if (call_.sends() && piece_ < exchange_->pieces()) {
      StartRead(&request_);
    } else {
      piece_ = 0;
      request_ = ExchangeRequest();
      exchange_->Arrive([this](const absl::Status& arrived) { WriteNext(arrived); });
    }
  }

  absl::Status Take() {
    if (exchange_ != nullptr) return exchange_->Add(piece_++, request_.piece());
    call_ = request_.call();
    MUSTER_RETURN_IF_ERROR(gate_.CheckRank(call_.job_uid(), call_.generation(), call_.rank()));
    MUSTER_ASSIGN_OR_RETURN(auto exchange, exchanges_.Join(call_));
    const absl::MutexLock lock(mutex_);
    exchange_ = std::move(exchange);
    return cancelled_ ? Left() : absl::OkStatus();
  }

  void WriteNext(absl::Status status) {
    const bool more = status.ok() && call_.receives() && piece_ < exchange_->pieces();
    if (more) status = exchange_->Read(piece_++, call_.rank(), response_);
    if (more && status.ok()) {
      StartWrite(&response_);
    } else {
      End(status);
    }
  }

  void OnWriteDone(bool ok) override { WriteNext(ok ? absl::OkStatus() : Left()); }

  void End(const absl::Status& status) {
    if (!status.ok() && exchange_ != nullptr) exchange_->Fail(status);
    Finish(ToGrpc(status));
  }

  void OnCancel() override {
    absl::ReleasableMutexLock lock(mutex_);
    cancelled_ = true;
    const std::shared_ptr<Exchange> exchange = exchange_;
    lock.Release();
    if (exchange != nullptr) exchange->Fail(Left());
  }

  void OnDone() override { delete this; }

  Exchanges& exchanges_;
  WorkerGate gate_;
  protocol::v1::Call call_;
  ExchangeRequest request_;
  ExchangeResponse response_;
  int64_t piece_ = 0;
  // Only OnCancel runs beside the other reactions.
  absl::Mutex mutex_;
  std::shared_ptr<Exchange> exchange_;
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
};

// Serves workers that reach only the coordinator: it sums their values and passes on their files.
class Relay final : public RelayService::WithCallbackMethod_Exchange<RelayService::Service> {
 public:
  Relay(Coordinator* coordinator, const Guard* guard)
      : coordinator_(*coordinator),
        guard_(*guard),
        exchanges_([this](const std::string& job_uid, int64_t generation) {
          return coordinator_.Peek([&](const Cluster& cluster) {
            const JobRun* run = cluster.FindLive(job_uid);
            const bool runs = run != nullptr && run->record().running().number() == generation;
            return runs ? run->record().running().members_size() : 0;
          });
        }) {}

  grpc::ServerBidiReactor<ExchangeRequest, ExchangeResponse>* Exchange(
      grpc::CallbackServerContext* context) override {
    return new Member(exchanges_, Gate(*context));
  }

  grpc::Status Download(grpc::ServerContext* context, const protocol::v1::DownloadRequest* request,
                        grpc::ServerWriter<protocol::v1::DownloadResponse>* stream) override {
    const absl::StatusOr<v1::Job> job = Gate(*context).JobOfSeat(request->seat());
    if (!job.ok()) return ToGrpc(job.status());
    return ToGrpc(SendJobFiles(*job, request->files(),
                               [&](const auto& next) { return stream->Write(next); }));
  }

  grpc::Status Upload(grpc::ServerContext* context,
                      grpc::ServerReader<protocol::v1::UploadRequest>* stream,
                      protocol::v1::UploadResponse* /*reply*/) override {
    protocol::v1::UploadRequest first;
    if (!stream->Read(&first)) return grpc::Status::CANCELLED;
    const absl::StatusOr<v1::Job> job = Gate(*context).JobOfSeat(first.seat());
    if (!job.ok()) return ToGrpc(job.status());
    protocol::v1::UploadRequest next;
    return ToGrpc(ReceiveJobFiles(*job, first.seat().seat(), first.folder(),
                                  [&] { return stream->Read(&next) ? &next.piece() : nullptr; }));
  }

  grpc::Status SendWeights(grpc::ServerContext* context,
                           grpc::ServerReader<protocol::v1::SendWeightsRequest>* stream,
                           protocol::v1::SendWeightsResponse* /*reply*/) override {
    protocol::v1::SendWeightsRequest first;
    if (!stream->Read(&first)) return grpc::Status::CANCELLED;
    const absl::StatusOr<v1::Job> job = Gate(*context).JobOfSeat(first.seat());
    if (!job.ok()) return ToGrpc(job.status());
    protocol::v1::SendWeightsRequest next;
    return ToGrpc(coordinator_.live_weights().Receive(
        first, [&] { return stream->Read(&next) ? &next.data() : nullptr; }));
  }

 private:
  WorkerGate Gate(const grpc::ServerContextBase& context) const {
    return {coordinator_, guard_, context};
  }

  Coordinator& coordinator_;
  const Guard& guard_;
  Exchanges exchanges_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeParameterRelay(Coordinator* coordinator, const Guard* guard) {
  return std::make_unique<Relay>(coordinator, guard);
}

}  // namespace muster
