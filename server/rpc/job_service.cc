#include <algorithm>
#include <limits>

#include <absl/strings/numbers.h>

#include "common/base/status.h"
#include "muster/v1/job_service.grpc.pb.h"
#include "server/rpc/calls.h"
#include "server/rpc/services.h"
#include "server/runtime/job_calls.h"

namespace muster {
namespace {

using grpc::ServerContext;

constexpr int kDefaultJobsPerPage = 100;
constexpr int kMaxPageSize = 1000;
constexpr int kMaxWatchers = 256;
constexpr int kMaxFileReaders = 32;

size_t PageSize(int requested, int fallback) {
  return requested <= 0 ? fallback : std::min(requested, kMaxPageSize);
}

bool AtOnce(const JobRun& /*run*/) { return true; }

bool IsUpdated(const JobRun& run) {
  return run.record().pending_updates().empty() || run.IsStateless();
}

// Serves the public calls that create, watch and steer jobs.
class JobService final : public v1::JobService::Service {
 public:
  explicit JobService(Coordinator* coordinator) : coordinator_(*coordinator) {}

  grpc::Status CreateJob(ServerContext* /*context*/, const v1::CreateJobRequest* request,
                         v1::Job* job) override {
    return Reply(muster::CreateJob(coordinator_, *request), job);
  }

  grpc::Status GetJob(ServerContext* /*context*/, const v1::GetJobRequest* request,
                      v1::Job* job) override {
    return Reply(muster::GetJob(coordinator_, request->name()), job);
  }

  grpc::Status ListJobs(ServerContext* /*context*/, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* page) override {
    int64_t after = 0;
    if (!request->page_token().empty() && !absl::SimpleAtoi(request->page_token(), &after)) {
      return ToGrpc(Invalid("page_token: is not one that ListJobs returned"));
    }
    const size_t size = PageSize(request->page_size(), kDefaultJobsPerPage);
    return ToGrpc(coordinator_.With([&](const Cluster& cluster) -> absl::Status {
      MUSTER_ASSIGN_OR_RETURN(std::vector<const JobRun*> runs,
                              cluster.jobs().Page(after, size + 1));
      if (runs.size() > size) {
        runs.pop_back();
        page->set_next_page_token(absl::StrCat(runs.back()->record().number()));
      }
      for (const JobRun* run : runs)
        *page->add_jobs() = run->View(std::numeric_limits<int64_t>::max());
      return absl::OkStatus();
    }));
  }

  grpc::Status WatchJob(ServerContext* context, const v1::WatchJobRequest* request,
                        grpc::ServerWriter<v1::Job>* stream) override {
    const auto send = [&](const v1::Job& job) { return stream->Write(job); };
    return ToGrpc(watchers_.Run([&] {
      return muster::WatchJob(coordinator_, request->name(), send, CallerLeft(context));
    }));
  }

  grpc::Status GetJobLog(ServerContext* /*context*/, const v1::GetJobLogRequest* request,
                         v1::GetJobLogResponse* log) override {
    return ToGrpc(readers_.Run([&]() -> absl::Status {
      MUSTER_ASSIGN_OR_RETURN(const v1::Job job, muster::GetJob(coordinator_, request->name()));
      *log = coordinator_.worker_logs().Of(job);
      return absl::OkStatus();
    }));
  }

  grpc::Status ReadJobFile(ServerContext* /*context*/, const v1::ReadJobFileRequest* request,
                           grpc::ServerWriter<v1::ReadJobFileResponse>* stream) override {
    const auto send = [&](std::string_view data) {
      v1::ReadJobFileResponse part;
      part.set_data(data);
      return stream->Write(part) ? absl::OkStatus() : absl::CancelledError("the caller left");
    };
    return ToGrpc(readers_.Run([&] { return muster::ReadJobFile(coordinator_, *request, send); }));
  }

  grpc::Status UpdateJob(ServerContext* context, const v1::UpdateJobRequest* request,
                         v1::Job* job) override {
    const auto& paths = request->update_mask().paths();
    const auto update = [&](JobRun& run) {
      return run.Update(request->spec(), {paths.begin(), paths.end()});
    };
    return Reply(SteerJob(coordinator_, request->name(), update, IsUpdated, CallerLeft(context)),
                 job);
  }

  grpc::Status CooldownJob(ServerContext* context, const v1::CooldownJobRequest* request,
                           v1::Job* job) override {
    const auto cool = [&](JobRun& run) { return run.Cooldown(request->steps()); };
    return Reply(SteerJob(coordinator_, request->name(), cool, IsUpdated, CallerLeft(context)),
                 job);
  }

  grpc::Status PauseJob(ServerContext* context, const v1::PauseJobRequest* request,
                        v1::Job* job) override {
    const auto stopped = [](const JobRun& run) {
      return run.record().pause_recorded() || run.job().state() != v1::Job::PAUSED;
    };
    return Reply(
        SteerJob(coordinator_, request->name(), &JobRun::Pause, stopped, CallerLeft(context)), job);
  }

  grpc::Status ResumeJob(ServerContext* context, const v1::ResumeJobRequest* request,
                         v1::Job* job) override {
    return Reply(
        SteerJob(coordinator_, request->name(), &JobRun::Resume, AtOnce, CallerLeft(context)), job);
  }

  grpc::Status CancelJob(ServerContext* context, const v1::CancelJobRequest* request,
                         v1::Job* job) override {
    return Reply(
        SteerJob(coordinator_, request->name(), &JobRun::Cancel, AtOnce, CallerLeft(context)), job);
  }

  grpc::Status CheckpointJob(ServerContext* context, const v1::CheckpointJobRequest* request,
                             v1::Job* job) override {
    return Reply(muster::CheckpointJob(coordinator_, request->name(), CallerLeft(context)), job);
  }

  grpc::Status DeleteJob(ServerContext* /*context*/, const v1::DeleteJobRequest* request,
                         google::protobuf::Empty* /*reply*/) override {
    return ToGrpc(
        coordinator_.With([&](Cluster& cluster) { return cluster.DeleteJob(request->name()); }));
  }

  grpc::Status ListWorkers(ServerContext* /*context*/, const v1::ListWorkersRequest* request,
                           v1::ListWorkersResponse* page) override {
    const size_t size = PageSize(request->page_size(), kMaxPageSize);
    std::vector<v1::Worker> workers = coordinator_.With(
        [&](const Cluster& cluster) { return cluster.Workers(request->page_token(), size + 1); });
    if (workers.size() > size) {
      workers.pop_back();
      page->set_next_page_token(workers.back().name());
    }
    page->mutable_workers()->Assign(workers.begin(), workers.end());
    return grpc::Status::OK;
  }

  grpc::Status DrainWorker(ServerContext* context, const v1::DrainWorkerRequest* request,
                           v1::Worker* reply) override {
    const std::string& name = request->name();
    auto worker = coordinator_.With([&](Cluster& cluster) { return cluster.DrainWorker(name); });
    const auto gone = [&](const Cluster& cluster) { return !cluster.IsDraining(name); };
    if (const absl::Status left = coordinator_.Await(gone, CallerLeft(context)); !left.ok()) {
      return ToGrpc(left);
    }
    return Reply(std::move(worker), reply);
  }

 private:
  Coordinator& coordinator_;
  CallLimit watchers_{kMaxWatchers, "watchers"};
  CallLimit readers_{kMaxFileReaders, "readers of logs and files"};
};

}  // namespace

std::unique_ptr<grpc::Service> MakeJobService(Coordinator* coordinator) {
  return std::make_unique<JobService>(coordinator);
}

}  // namespace muster
