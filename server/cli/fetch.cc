// The command `muster fetch`.

#include <iostream>

#include <absl/cleanup/cleanup.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/formats/safetensors.h"
#include "common/machine/process.h"
#include "common/storage/files.h"
#include "muster/v1/parameter_service.grpc.pb.h"
#include "server/cli/commands.h"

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

absl::Status Download(const Client& client, const std::string& job, Append append, int64_t& step) {
  v1::GetParametersRequest request;
  request.set_name(job);
  grpc::ClientContext context;
  const auto stub = v1::ParameterService::NewStub(client.channel());
  const auto stream = stub->GetParameters(&context, request);
  absl::Status written;
  for (v1::GetParametersResponse chunk; written.ok() && stream->Read(&chunk);) {
    step = chunk.step();
    if (!chunk.parameters().empty()) written = append(HeaderFor(chunk));
    if (written.ok()) written = append(chunk.data());
  }
  if (!written.ok()) context.TryCancel();
  written.Update(client.Explain(stream->Finish()));
  return written;
}

// The file takes its name only once it is whole, as an object does anyway.
absl::Status WriteWhole(const std::string& path, absl::FunctionRef<absl::Status(Append)> produce) {
  if (IsObjectAddress(path)) return StreamToFile(path, produce);
  const std::string partial = path + ".partial-" + NewId().substr(0, 8);
  const absl::Cleanup remove_partial = [&] { Remove(partial).IgnoreError(); };
  MUSTER_RETURN_IF_ERROR(StreamToFile(partial, produce));
  return Move(partial, path);
}

}  // namespace

absl::Status commands::Fetch(const Client& client, const Arguments& arguments) {
  const std::string& path = arguments.file;
  MUSTER_ASSIGN_OR_RETURN(const std::string target, AbsolutePath(path));
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(target));
  if (facts.is_folder()) return Refused(path, " is a folder; name a file");
  if (facts.exists() && !arguments.overwrite)
    return Refused(path, " exists; replace it with --overwrite");
  int64_t step = 0;
  absl::Status downloaded;
  const absl::Status written = WriteWhole(target, [&](Append append) {
    return downloaded = Download(client, arguments.name, append, step);
  });
  // As the coordinator has worded it, without the file's name.
  MUSTER_RETURN_IF_ERROR(downloaded);
  MUSTER_RETURN_IF_ERROR(written);
  std::cout << "wrote the weights of step " << step << " to " << path << "\n";
  return absl::OkStatus();
}

}  // namespace muster
