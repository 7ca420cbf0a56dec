// Uses gRPC's callback interface, so that neither a session nor a waiting key costs a thread.
#include <memory>
#include <optional>
#include <vector>

#include "common/base/status.h"
#include "common/net/rpc/rpc.h"
#include "muster/protocol/v1/worker_service.grpc.pb.h"
#include "server/rpc/services.h"
#include "server/rpc/worker_gate.h"
#include "server/runtime/coordinator.h"

namespace muster {
namespace {

using protocol::v1::WorkerService;

// Returns a slice that keeps `bytes` alive, and does not copy them.
grpc::Slice SharedSlice(std::shared_ptr<const std::string> bytes) {
  using Shared = std::shared_ptr<const std::string>;
  auto* owner = new Shared(std::move(bytes));
  return {const_cast<char*>((*owner)->data()), (*owner)->size(),
          [](void* held) { delete static_cast<Shared*>(held); }, owner};
}

grpc::ByteBuffer Encode(WorkerPlan plan) {
  std::vector<grpc::Slice> slices = {grpc::Slice(plan.own.SerializeAsString())};
  if (plan.shared != nullptr) slices.push_back(SharedSlice(std::move(plan.shared)));
  return {slices.data(), slices.size()};
}

// Its messages are bytes, for the sake of Encode.
using SessionReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// One worker's open stream, on which its reports come in and its plans go out.
class WorkerSession final : public SessionReactor, public WorkerLink {
 public:
  WorkerSession(Coordinator& coordinator, WorkerGate gate)
      : coordinator_(coordinator), gate_(std::move(gate)) {
    StartRead(&incoming_);
  }

 private:
  void OnReadDone(bool ok) override {
    if (const absl::Status status = ok ? Take() : Broken(); !status.ok()) {
      coordinator_.Detach(worker_, this);
      Close(status);
      return;
    }
    const absl::MutexLock lock(mutex_);
    if (!closing_) StartRead(&incoming_);
  }

  static absl::Status Broken() { return absl::CancelledError("the session broke"); }

  absl::Status Take() {
    protocol::v1::SessionRequest request;
    if (!grpc::SerializationTraits<decltype(request)>::Deserialize(&incoming_, &request).ok())
      return Broken();
    if (worker_.empty()) {
      worker_ = request.hello().name();
      MUSTER_RETURN_IF_ERROR(gate_.CheckName(worker_));
      MUSTER_RETURN_IF_ERROR(coordinator_.Attach(request.hello(), self_));
    }
    coordinator_.Deliver(worker_, this, request.report());
    return absl::OkStatus();
  }

  void Send(WorkerPlan plan) override {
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
    in_flight_.Clear();
    WriteOrFinish();
  }

  void WriteOrFinish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (closing_) {
      Finish(ToGrpc(*closing_));
    } else if (queued_) {
      in_flight_ = Encode(*std::move(queued_));
      queued_.reset();
      writing_ = true;
      StartWrite(&in_flight_);
    }
  }

  void OnDone() override {
    coordinator_.Detach(worker_, this);
    self_.reset();
  }

  // Until gRPC is done with it. The coordinator may hold it for longer.
  std::shared_ptr<WorkerLink> self_{this};
  Coordinator& coordinator_;
  WorkerGate gate_;
  grpc::ByteBuffer incoming_;
  std::string worker_;

  absl::Mutex mutex_;
  grpc::ByteBuffer in_flight_ ABSL_GUARDED_BY(mutex_);
  std::optional<WorkerPlan> queued_ ABSL_GUARDED_BY(mutex_);
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<absl::Status> closing_ ABSL_GUARDED_BY(mutex_);
};

// Ends a unary call at once.
grpc::ServerUnaryReactor* Answer(grpc::CallbackServerContext* context, const absl::Status& status) {
  grpc::ServerUnaryReactor* call = context->DefaultReactor();
  call->Finish(ToGrpc(status));
  return call;
}

using WithRendezvous = WorkerService::WithCallbackMethod_SetKey<
    WorkerService::WithCallbackMethod_GetKey<WorkerService::WithRawCallbackMethod_AllGather<
        WorkerService::WithCallbackMethod_GetSecret<WorkerService::Service>>>>;

// Serves the calls of workers, such as their sessions and their rendezvous.
class Workers final : public WorkerService::WithRawCallbackMethod_Session<WithRendezvous> {
 public:
  Workers(Coordinator* coordinator, const Guard* guard)
      : coordinator_(*coordinator), guard_(*guard) {}

  SessionReactor* Session(grpc::CallbackServerContext* context) override {
    return new WorkerSession(coordinator_, Gate(*context));
  }

  grpc::ServerUnaryReactor* SetKey(grpc::CallbackServerContext* context,
                                   const protocol::v1::SetKeyRequest* request,
                                   protocol::v1::SetKeyResponse* /*reply*/) override {
    absl::Status status = Gate(*context).CheckJob(request->key().job_uid());
    if (status.ok()) status = coordinator_.rendezvous().Set(request->key(), request->value());
    return Answer(context, status);
  }

  grpc::ServerUnaryReactor* GetKey(grpc::CallbackServerContext* context,
                                   const protocol::v1::GetKeyRequest* request,
                                   protocol::v1::GetKeyResponse* reply) override {
    const absl::Status seated = Gate(*context).CheckJob(request->key().job_uid());
    if (!seated.ok()) return Answer(context, seated);
    grpc::ServerUnaryReactor* call = context->DefaultReactor();
    coordinator_.rendezvous().Get(request->key(),
                                  [call, reply](const absl::StatusOr<std::string>& value) {
                                    if (value.ok()) reply->set_value(*value);
                                    call->Finish(ToGrpc(value.status()));
                                  });
    return call;
  }

  // Its messages are bytes, so that all callers share one encoded answer.
  grpc::ServerUnaryReactor* AllGather(grpc::CallbackServerContext* context,
                                      const grpc::ByteBuffer* encoded,
                                      grpc::ByteBuffer* reply) override {
    protocol::v1::AllGatherRequest request;
    grpc::ByteBuffer consumed = *encoded;
    if (!grpc::SerializationTraits<decltype(request)>::Deserialize(&consumed, &request).ok()) {
      return Answer(context, Invalid("the request is not an AllGatherRequest"));
    }
    const absl::Status seated = Gate(*context).CheckJob(request.key().job_uid());
    if (!seated.ok()) return Answer(context, seated);
    grpc::ServerUnaryReactor* call = context->DefaultReactor();
    coordinator_.rendezvous().AllGather(
        request, [call, reply](const absl::StatusOr<Rendezvous::Gathered>& answer) {
          if (answer.ok()) {
            const grpc::Slice slice = SharedSlice(*answer);
            *reply = grpc::ByteBuffer(&slice, 1);
          }
          call->Finish(ToGrpc(answer.status()));
        });
    return call;
  }

  grpc::ServerUnaryReactor* GetSecret(grpc::CallbackServerContext* context,
                                      const protocol::v1::GetSecretRequest* request,
                                      protocol::v1::GetSecretResponse* reply) override {
    const absl::Status member = Gate(*context).CheckMember(
        request->job_uid(), request->generation(), request->worker(), request->incarnation());
    if (!member.ok()) return Answer(context, member);
    const auto secret = coordinator_.rendezvous().Secret(request->job_uid(), request->generation());
    if (secret.ok()) reply->set_secret(*secret);
    return Answer(context, secret.status());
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
  return std::make_unique<Workers>(coordinator, guard);
}

}  // namespace muster
