#include "worker/daemon/remote_job_files.h"

#include <cstdlib>
#include <filesystem>

#include <absl/time/clock.h>

#include "common/base/status.h"
#include "common/formats/file_pieces.h"
#include "common/net/rpc/rpc.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "common/storage/roots.h"
#include "muster/protocol/v1/parameter_relay.grpc.pb.h"

namespace muster {
namespace {

using protocol::v1::DownloadRequest;
using protocol::v1::DownloadResponse;
using protocol::v1::RelayService;

constexpr absl::Duration kTransferRetryPause = absl::Milliseconds(200);

absl::Status UntilReached(absl::FunctionRef<absl::Status()> call) {
  while (true) {
    absl::Status status = call();
    // A coordinator that is shutting down cancels its calls.
    if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) return status;
    absl::SleepFor(kTransferRetryPause);
  }
}

// The JobFiles of a worker that shares no disk with the coordinator.
class RemoteJobFiles final : public JobFiles {
 public:
  RemoteJobFiles(std::unique_ptr<RelayService::Stub> stub, const protocol::v1::Assignment& seat,
                 std::string root, std::function<void()> show_activity)
      : stub_(std::move(stub)),
        spec_(seat.spec()),
        root_(std::move(root)),
        show_activity_(std::move(show_activity)) {
    seat_.set_job_uid(seat.job_uid());
    seat_.set_seat(seat.seat());
    spec_.set_output(JoinPath(root_, "output"));
    v1::Model& model = *spec_.mutable_model();
    if (!model.initial_weights().empty()) {
      model.set_initial_weights(JoinPath(StartFolder(), kInitialWeightsName));
    }
  }
  RemoteJobFiles(const RemoteJobFiles&) = delete;
  RemoteJobFiles& operator=(const RemoteJobFiles&) = delete;
  ~RemoteJobFiles() override { Remove(root_).IgnoreError(); }

  absl::Status Open() {
    MUSTER_RETURN_IF_ERROR(
        CreateFolders(JoinPath(spec_.output(), layout::WorkFolder(seat_.job_uid()))));
    if (!spec_.model().has_exported()) return absl::OkStatus();
    DownloadResponse unused;
    MUSTER_RETURN_IF_ERROR(
        UntilReached([&] { return Download(DownloadRequest::MODEL, root_, unused); }));
    return NameArchives(*spec_.mutable_model()->mutable_exported());
  }

  const v1::JobSpec& spec() const override { return spec_; }

  absl::StatusOr<std::optional<FoundCheckpoint>> FindStart(Notice notice) override {
    DownloadResponse first;
    MUSTER_RETURN_IF_ERROR(
        UntilReached([&] { return Download(DownloadRequest::START, StartFolder(), first); }));
    for (const std::string& text : first.notices()) notice(text);
    if (first.checkpoint().empty()) return std::nullopt;
    MUSTER_ASSIGN_OR_RETURN(FoundCheckpoint found, FindResumePoint(StartFolder(), notice));
    found.in_output = first.in_output();
    found.origin = first.checkpoint();
    return found;
  }

  absl::Status Deliver(const std::string& folder) override {
    absl::Status status = UntilReached([&] { return Upload(folder); });
    Remove(JoinPath(spec_.output(), folder)).IgnoreError();
    return status;
  }

  bool Holds(const std::string& /*folder*/) const override { return true; }

 private:
  std::string StartFolder() const { return JoinPath(root_, "start"); }

  // They get their own names back, by which the first may refer to the second.
  absl::Status NameArchives(v1::Model::Exported& exported) const {
    const std::string folder = JoinPath(root_, "model");
    exported.set_path(JoinPath(folder, std::filesystem::path(exported.path()).filename().string()));
    MUSTER_RETURN_IF_ERROR(CreateFolders(folder));
    MUSTER_RETURN_IF_ERROR(Move(JoinPath(root_, kArchiveName), exported.path()));
    const std::string second = JoinPath(root_, kEvaluationArchiveName);
    if (!exported.evaluation_path().empty()) {
      exported.set_evaluation_path(second);
    } else if (Exists(second)) {
      return Move(second, EvaluationArchiveBeside(exported.path()));
    }
    return absl::OkStatus();
  }

  absl::Status Download(DownloadRequest::Files files, const std::string& folder,
                        DownloadResponse& first) {
    DownloadRequest request;
    *request.mutable_seat() = seat_;
    request.set_files(files);
    grpc::ClientContext context;
    const auto stream = stub_->Download(&context, request);
    absl::Status written;
    if (DownloadResponse next; stream->Read(&first)) {
      written = ReceiveFiles(folder, [&] { return stream->Read(&next) ? &next.piece() : nullptr; });
    }
    if (!written.ok()) context.TryCancel();
    written.Update(FromGrpc(stream->Finish()));
    return written;
  }

  absl::Status Upload(const std::string& folder) {
    const std::string path = JoinPath(spec_.output(), folder);
    MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(path));
    grpc::ClientContext context;
    protocol::v1::UploadResponse reply;
    const auto stream = stub_->Upload(&context, &reply);
    protocol::v1::UploadRequest request;
    *request.mutable_seat() = seat_;
    request.set_folder(folder);
    stream->Write(request);
    request.Clear();
    const auto send = [&](protocol::v1::FilePiece piece) {
      show_activity_();
      *request.mutable_piece() = std::move(piece);
      return stream->Write(request);
    };
    absl::Status sent;
    for (const std::string& name : names) sent.Update(SendFile(JoinPath(path, name), name, send));
    stream->WritesDone();
    absl::Status status = FromGrpc(stream->Finish());
    status.Update(sent);
    return status;
  }

  std::unique_ptr<RelayService::Stub> stub_;
  protocol::v1::SeatKey seat_;
  v1::JobSpec spec_;
  std::string root_;
  RootGrant grant_{root_, FileAccess::kWrite};
  std::function<void()> show_activity_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<JobFiles>> OpenRemoteJobFiles(
    const std::shared_ptr<grpc::Channel>& channel, const protocol::v1::Assignment& seat,
    std::function<void()> show_activity) {
  std::string root = std::filesystem::temp_directory_path() / "muster-worker-XXXXXX";
  if (mkdtemp(root.data()) == nullptr) return absl::ErrnoToStatus(errno, "cannot create " + root);
  auto job_files = std::make_unique<RemoteJobFiles>(RelayService::NewStub(channel), seat,
                                                    std::move(root), std::move(show_activity));
  MUSTER_RETURN_IF_ERROR(job_files->Open());
  return job_files;
}

}  // namespace muster
