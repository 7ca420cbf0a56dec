#include <algorithm>
#include <set>

#include <arrow/buffer.h>

#include "common/base/status.h"
#include "muster/v1/parameter_service.grpc.pb.h"
#include "server/rpc/calls.h"
#include "server/rpc/services.h"
#include "server/runtime/job_calls.h"

namespace muster {
namespace {

constexpr int64_t kChunkBytes = 1 << 20;
constexpr int kMaxReaders = 32;

v1::Parameter Describe(const TensorInfo& tensor) {
  v1::Parameter parameter;
  parameter.set_name(tensor.name);
  parameter.set_dtype(tensor.dtype);
  parameter.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
  parameter.set_size_bytes(tensor.size_bytes);
  return parameter;
}

absl::Status Stream(const Weights& weights, const v1::GetParametersRequest& request,
                    grpc::ServerWriter<v1::GetParametersResponse>& stream) {
  std::vector<TensorInfo> tensors;
  if (request.parameters().empty()) tensors = weights.file.tensors();
  std::set<std::string_view> named;
  for (const std::string& name : request.parameters()) {
    if (!named.insert(name).second) continue;
    MUSTER_ASSIGN_OR_RETURN(tensors.emplace_back(), weights.file.Find(name));
  }

  v1::GetParametersResponse chunk;
  chunk.set_step(weights.step);
  for (const TensorInfo& tensor : tensors) *chunk.add_parameters() = Describe(tensor);
  for (const TensorInfo& tensor : tensors) {
    for (int64_t offset = 0; offset < tensor.size_bytes; offset += kChunkBytes) {
      const int64_t size = std::min(kChunkBytes, tensor.size_bytes - offset);
      MUSTER_ASSIGN_OR_RETURN(const auto bytes, weights.file.Read(tensor, offset, size));
      chunk.set_parameter(tensor.name);
      chunk.set_offset(offset);
      chunk.set_data(std::string_view(*bytes));
      if (!stream.Write(chunk)) return absl::CancelledError("");
      chunk.clear_parameters();
    }
  }
  return absl::OkStatus();
}

// Serves the public calls that read a job's weights.
class ParameterService final : public v1::ParameterService::Service {
 public:
  explicit ParameterService(Coordinator* coordinator) : coordinator_(*coordinator) {}

  grpc::Status ListParameters(grpc::ServerContext* context,
                              const v1::ListParametersRequest* request,
                              v1::ListParametersResponse* reply) override {
    return WithWeights(context, request->name(), [&](const Weights& weights) {
      reply->set_step(weights.step);
      for (const TensorInfo& tensor : weights.file.tensors())
        *reply->add_parameters() = Describe(tensor);
      return absl::OkStatus();
    });
  }

  grpc::Status GetParameters(grpc::ServerContext* context, const v1::GetParametersRequest* request,
                             grpc::ServerWriter<v1::GetParametersResponse>* stream) override {
    return WithWeights(context, request->name(),
                       [&](const Weights& weights) { return Stream(weights, *request, *stream); });
  }

 private:
  grpc::Status WithWeights(const grpc::ServerContext* context, const std::string& job,
                           absl::FunctionRef<absl::Status(const Weights&)> use) {
    return ToGrpc(readers_.Run([&] {
      const auto weights = OpenWeights(coordinator_, job, CallerLeft(context));
      return weights.ok() ? use(*weights) : weights.status();
    }));
  }

  Coordinator& coordinator_;
  CallLimit readers_{kMaxReaders, "readers of weights"};
};

}  // namespace

std::unique_ptr<grpc::Service> MakeParameterService(Coordinator* coordinator) {
  return std::make_unique<ParameterService>(coordinator);
}

}  // namespace muster
