#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "common/net/rpc/rpc.h"
#include "muster/v1/job_service.grpc.pb.h"

namespace muster {

// Calls the coordinator's public services for the CLI, and words their errors for a person.
class Client {
 public:
  using Jobs = v1::JobService::Stub;
  template <typename Request, typename Reply>
  using Method = grpc::Status (Jobs::*)(grpc::ClientContext*, const Request&, Reply*);

  // Waits a moment for a coordinator that is just starting.
  static absl::StatusOr<Client> Connect(const std::string& address,
                                        const SecurityOptions& security = {});

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  Jobs& jobs() const { return *jobs_; }
  absl::Status Explain(const grpc::Status& status) const;

  // No deadline: some calls wait for a step boundary, and pings notice a coordinator that is gone.
  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(Method<Request, Reply> method, const Request& request) const {
    grpc::ClientContext context;
    Reply reply;
    const grpc::Status status = (jobs().*method)(&context, request, &reply);
    if (!status.ok()) return Explain(status);
    return reply;
  }

  // Calls a method whose request holds only a name.
  template <typename Request, typename Reply>
  absl::StatusOr<Reply> CallOn(Method<Request, Reply> method, const std::string& name) const {
    Request request;
    request.set_name(name);
    return Call(method, request);
  }

 private:
  std::string address_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<Jobs> jobs_;
};

}  // namespace muster
