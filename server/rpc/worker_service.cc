// Uses gRPC's callback interface, so that neither a session nor a waiting key costs a thread.
#include <optional>

#include "common/rpc.h"
#include "muster/protocol/v1/worker_service.grpc.pb.h"
#include "server/rpc/services.h"
#include "server/rpc/worker_gate.h"
#include "server/runtime/coordinator.h"

namespace muster {
namespace {

using protocol::v1::Plan;
using protocol::v1::SessionRequest;

class WorkerSession final : public grpc::ServerBidiReactor<SessionRequest, Plan>, WorkerLink {
 public:
  WorkerSession(Coordinator& coordinator, WorkerGate gate)
      : coordinator_(coordinator), gate_(std::move(gate)) {
    StartRead(&request_);
  }

 private:
  void OnReadDone(bool ok) override {
    absl::Status status = ok ? absl::OkStatus() : absl::CancelledError("the session broke");
    if (ok && worker_.empty()) {
      worker_ = request_.hello().name();
      status = gate_.CheckName(worker_);
      if (status.ok()) status = coordinator_.Attach(request_.hello(), this);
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
  WorkerGate gate_;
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
  WorkerService(Coordinator* coordinator, const Guard* guard)
      : coordinator_(*coordinator), guard_(*guard) {}

  grpc::ServerBidiReactor<SessionRequest, Plan>* Session(
      grpc::CallbackServerContext* context) override {
    return new WorkerSession(coordinator_, Gate(*context));
  }

  grpc::ServerUnaryReactor* SetKey(grpc::CallbackServerContext* context,
                                   const protocol::v1::SetKeyRequest* request,
                                   protocol::v1::SetKeyResponse* /*reply*/) override {
    grpc::ServerUnaryReactor* call = context->DefaultReactor();
    absl::Status status = Gate(*context).CheckJob(request->key().job_uid());
    if (status.ok()) {
      status =
          coordinator_.SetKey(ScopeOf(request->key()), request->key().name(), request->value());
    }
    call->Finish(ToGrpc(status));
    return call;
  }

  grpc::ServerUnaryReactor* GetKey(grpc::CallbackServerContext* context,
                                   const protocol::v1::GetKeyRequest* request,
                                   protocol::v1::GetKeyResponse* reply) override {
    grpc::ServerUnaryReactor* call = context->DefaultReactor();
    if (const absl::Status status = Gate(*context).CheckJob(request->key().job_uid());
        !status.ok()) {
      call->Finish(ToGrpc(status));
      return call;
    }
    coordinator_.GetKey(ScopeOf(request->key()), request->key().name(),
                        [call, reply](const absl::StatusOr<std::string>& value) {
                          if (value.ok()) reply->set_value(*value);
                          call->Finish(ToGrpc(value.status()));
                        });
    return call;
  }

 private:
  WorkerGate Gate(const grpc::ServerContextBase& context) const {
    return {coordinator_, guard_, context};
  }

  Coordinator& coordinator_;
  const Guard& guard_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkerService(Coordinator* coordinator, const Guard* guard) {
  return std::make_unique<WorkerService>(coordinator, guard);
}

}  // namespace muster
