// Uses gRPC's callback interface, so that neither a session nor a waiting key costs a thread.
#include <optional>

#include "common/rpc.h"
#include "muster/protocol/v1/worker_service.grpc.pb.h"
#include "server/rpc/services.h"
#include "server/runtime/coordinator.h"

namespace muster {
namespace {

using protocol::v1::Plan;
using protocol::v1::SessionRequest;

class WorkerSession final : public grpc::ServerBidiReactor<SessionRequest, Plan>, WorkerLink {
 public:
  explicit WorkerSession(Coordinator& coordinator) : coordinator_(coordinator) {
    StartRead(&request_);
  }

 private:
  void OnReadDone(bool ok) override {
    absl::Status status = ok ? absl::OkStatus() : absl::CancelledError("the session broke");
    if (ok && worker_.empty()) {
      worker_ = request_.hello().name();
      status = coordinator_.Attach(request_.hello(), this);
    }
    if (!status.ok()) {
      coordinator_.Detach(worker_, this);
      Close(status);
      return;
    }
    coordinator_.Deliver(worker_, this, request_.report());
    const absl::MutexLock lock(mutex_);
    if (!closing_) StartRead(&request_);
  }

  void Send(Plan plan) override {
    const absl::MutexLock lock(mutex_);
    if (closing_) return;
    queued_ = std::move(plan);
    if (!writing_) WriteOrFinish();
  }

  void Close(const absl::Status& status) override {
    const absl::MutexLock lock(mutex_);
    if (closing_) return;
    closing_ = status;
    if (!writing_) WriteOrFinish();
  }

  // After a failed write the read fails too, and closes the session.
  void OnWriteDone(bool /*ok*/) override {
    const absl::MutexLock lock(mutex_);
    writing_ = false;
    WriteOrFinish();
  }

  void WriteOrFinish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (closing_) {
      Finish(ToGrpc(*closing_));
    } else if (queued_) {
      in_flight_ = *std::move(queued_);
      queued_.reset();
      writing_ = true;
      StartWrite(&in_flight_);
    }
  }

  // Taking the coordinator's lock waits out any call of Send or Close that is still returning.
  void OnDone() override {
    coordinator_.Detach(worker_, this);
    delete this;
  }

  Coordinator& coordinator_;
  SessionRequest request_;
  std::string worker_;

  absl::Mutex mutex_;
  Plan in_flight_ ABSL_GUARDED_BY(mutex_);
  std::optional<Plan> queued_ ABSL_GUARDED_BY(mutex_);
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<absl::Status> closing_ ABSL_GUARDED_BY(mutex_);
};

Rendezvous::Scope ScopeOf(const protocol::v1::Key& key) {
  return {key.job_uid(), key.generation()};
}

class WorkerService final : public protocol::v1::WorkerService::CallbackService {
 public:
  explicit WorkerService(Coordinator* coordinator) : coordinator_(*coordinator) {}

  grpc::ServerBidiReactor<SessionRequest, Plan>* Session(
      grpc::CallbackServerContext* /*context*/) override {
    return new WorkerSession(coordinator_);
  }

  grpc::ServerUnaryReactor* SetKey(grpc::CallbackServerContext* context,
                                   const protocol::v1::SetKeyRequest* request,
                                   protocol::v1::SetKeyResponse* /*reply*/) override {
    grpc::ServerUnaryReactor* call = context->DefaultReactor();
    call->Finish(ToGrpc(
        coordinator_.SetKey(ScopeOf(request->key()), request->key().name(), request->value())));
    return call;
  }

  grpc::ServerUnaryReactor* GetKey(grpc::CallbackServerContext* context,
                                   const protocol::v1::GetKeyRequest* request,
                                   protocol::v1::GetKeyResponse* reply) override {
    grpc::ServerUnaryReactor* call = context->DefaultReactor();
    coordinator_.GetKey(ScopeOf(request->key()), request->key().name(),
                        [call, reply](const absl::StatusOr<std::string>& value) {
                          if (value.ok()) reply->set_value(*value);
                          call->Finish(ToGrpc(value.status()));
                        });
    return call;
  }

 private:
  Coordinator& coordinator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkerService(Coordinator* coordinator) {
  return std::make_unique<WorkerService>(coordinator);
}

}  // namespace muster
