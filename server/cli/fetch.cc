#include "server/cli/fetch.h"

#include <filesystem>
#include <iostream>

#include <absl/cleanup/cleanup.h>

#include "common/files.h"
#include "common/process.h"
#include "common/safetensors.h"
#include "common/status.h"
#include "muster/v1/parameter_service.grpc.pb.h"

namespace muster {
namespace {

std::string HeaderFor(const v1::GetParametersResponse& first) {
  std::vector<TensorInfo> tensors;
  for (const v1::Parameter& parameter : first.parameters()) {
    tensors.push_back({parameter.name(),
                       parameter.dtype(),
                       {parameter.shape().begin(), parameter.shape().end()},
                       parameter.size_bytes()});
  }
  return SafetensorsHeader(tensors, {{"format", "pt"}, {"step", absl::StrCat(first.step())}});
}

}  // namespace

absl::Status Fetch(const Client& client, const std::string& job, const std::string& path,
                   bool overwrite) {
  const std::string target = std::filesystem::absolute(path).lexically_normal();
  if (IsFolder(target)) return Refused(path, " is a folder; name a file");
  if (Exists(target) && !overwrite) return Refused(path, " exists; replace it with --overwrite");
  const std::string partial = target + ".partial-" + NewId().substr(0, 8);
  const absl::Cleanup remove_partial = [&] { Remove(partial).IgnoreError(); };

  v1::GetParametersRequest request;
  request.set_name(job);
  grpc::ClientContext context;
  const auto stub = v1::ParameterService::NewStub(client.channel());
  const auto stream = stub->GetParameters(&context, request);
  int64_t step = 0;
  absl::Status written;
  for (v1::GetParametersResponse chunk; written.ok() && stream->Read(&chunk);) {
    step = chunk.step();
    if (!chunk.parameters().empty()) written = WriteFile(partial, HeaderFor(chunk));
    if (written.ok()) written = AppendToFile(partial, chunk.data());
  }
  if (!written.ok()) context.TryCancel();
  written.Update(client.Explain(stream->Finish()));
  MUSTER_RETURN_IF_ERROR(written);
  MUSTER_RETURN_IF_ERROR(Move(partial, target));
  std::cout << "wrote the weights of step " << step << " to " << path << "\n";
  return absl::OkStatus();
}

}  // namespace muster
