#include "worker/job/serve_jobs.h"

#include <malloc.h>

#include <absl/log/absl_log.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/machine/limits.h"
#include "common/spec/strategy_kind.h"
#include "worker/base/catch_errors.h"
#include "worker/job/device_faults.h"
#include "worker/job/memory.h"
#include "worker/job/participant.h"

namespace muster {
namespace {

using protocol::v1::Assignment;
using protocol::v1::Report;

constexpr absl::Duration kRetryPause = absl::Seconds(1);

// What is left of the worker's memory beside its own code and the job's data.
int64_t MemoryForState(int64_t limit) {
  // For threads, buffers and small activations.
  constexpr int64_t kReserve = 64 << 20;
  // A limit this low cannot be meant for the whole process.
  constexpr int64_t kLeast = 256 << 20;
  return std::max(limit - PrivateMemoryInUse() - kReserve, std::min(limit, kLeast));
}

bool SameSeat(const Assignment& a, const Assignment& b) {
  return a.job_uid() == b.job_uid() && a.seat() == b.seat();
}

// A step frees its activations and the next needs them again. If malloc returned that memory to
// the system, a tenth of a small transformer's step would be page faults.
void KeepFreedMemory() {
  // The most that glibc allows, and the size of a thread's heap.
  constexpr int kLargestBlock = 32 << 20;
  constexpr int kHeap = 64 << 20;
  mallopt(M_MMAP_THRESHOLD, kLargestBlock);
  mallopt(M_TOP_PAD, kHeap);
}

// Serves one job for as long as the worker has its seat.
class JobSession {
 public:
  JobSession(const WorkerSetup& setup, Assignment seat)
      : setup_(setup), mailbox_(setup.mailbox), seat_(std::move(seat)) {}

  // Returns when the seat is taken away, or this worker has failed the job.
  void Run() {
    const absl::Status loaded = CatchErrors([&] { return Load(); });
    const absl::Status status = loaded.ok() ? CatchErrors([&] { return Follow(); }) : loaded;
    participant_.reset();
    if (status.ok()) return;
    CheckDevices();
    ABSL_LOG(INFO) << "job " << seat_.spec().name() << ": " << status.message();
    mailbox_.Announce([&](Report& report) {
      report.set_phase(loaded.ok() ? Report::FAILED : Report::UNFIT);
      report.set_error(Printable(status.message()));
    });
  }

 private:
  // Whichever call notices a device's fault first, its error is not the cause. So this comes before
  // any error is reported.
  void CheckDevices() const {
    setup_.backend.AwaitDevices();
    ExitOnDeviceFault(setup_);
  }

  absl::Status Load() {
    MUSTER_RETURN_IF_ERROR(setup_.check_peers(seat_.spec()));
    MUSTER_ASSIGN_OR_RETURN(
        job_files_, FilesGoThroughCoordinator(seat_.spec())
                        ? setup_.open_remote_files(seat_)
                        : OpenSharedJobFiles(seat_.spec(), seat_.job_uid(), setup_.site.name));
    MUSTER_ASSIGN_OR_RETURN(workload_,
                            Workload::Load(job_files_->spec(), seat_.job_uid(), setup_.site));
    MUSTER_ASSIGN_OR_RETURN(
        const MemoryFit fit,
        CheckMemory(*workload_, setup_.backend, MemoryForState(setup_.host_memory_bytes)));
    MUSTER_RETURN_IF_ERROR(CheckFileSizes(*workload_, setup_.backend, seat_.spec().output()));
    workload_->room_for_state_copy = fit.room_for_state_copy;
    participant_.emplace(setup_, *workload_, *job_files_, seat_.seat());
    if (seat_.generation_number() > 0) participant_->ReadFrozenAhead();
    for (const std::string& notice : workload_->notices) mailbox_.PostNotice(0, notice);
    mailbox_.Announce([&](Report& report) {
      report.set_phase(Report::READY);
      report.set_least_workers(fit.least_workers);
      report.set_steps_per_epoch(workload_->schedule.steps_per_epoch());
      *report.mutable_identity() = workload_->identity;
      // Each site has validation rows of its own, and keeps the names of its files to itself.
      if (seat_.spec().data().has_private_()) return;
      report.mutable_checksums()->set_validation(workload_->data.validation_crc32c);
      report.set_newest_data_file(Printable(workload_->data.newest_file));
    });
    return absl::OkStatus();
  }

  absl::Status Follow() {
    Participant& participant = *participant_;
    int64_t generation = 0;
    while (true) {
      const Assignment next = mailbox_.AwaitAssignment([&](const Assignment& assignment) {
        return !SameSeat(assignment, seat_) || assignment.generation_number() > generation ||
               (assignment.restore() && !participant.has_state()) || participant.OwesAnswer() ||
               mailbox_.must_save_alone();
      });
      if (!SameSeat(next, seat_)) return absl::OkStatus();
      if (mailbox_.must_save_alone()) {
        PrepareToExit(participant);
      } else if (next.generation_number() > generation) {
        generation = next.generation_number();
        MUSTER_RETURN_IF_ERROR(TakePart(participant, next));
      } else if (participant.has_state()) {
        MUSTER_RETURN_IF_ERROR(participant.Answer());
      } else if (next.restore()) {
        MUSTER_RETURN_IF_ERROR(Restore(participant, /*has_trained=*/generation > 0));
      }
    }
  }

  void Pause() {
    mailbox_.AwaitAssignment([&](const Assignment& next) { return !SameSeat(next, seat_); },
                             kRetryPause);
  }

  void PrepareToExit(Participant& participant) {
    if (!participant.has_state() || participant.SaveBeforeExit()) return mailbox_.AllowExit();
    ABSL_LOG_EVERY_N_SEC(WARNING, 60) << "staying, since the job's state cannot be saved yet";
    Pause();
  }

  // A job that has trained waits for a checkpoint that is out of reach. For one that has not, the
  // cause is more likely a mistake.
  absl::Status Restore(Participant& participant, bool has_trained) {
    const absl::Status status = participant.Restore();
    const bool waits = has_trained && absl::IsFailedPrecondition(status);
    mailbox_.Announce(
        [&](Report& report) { report.set_output_error(waits ? Printable(status.message()) : ""); });
    if (!waits) return status;
    Pause();
    return absl::OkStatus();
  }

  // Trains in the assignment's generation if it should, and then says that it never will again.
  absl::Status TakePart(Participant& participant, const Assignment& assignment) {
    std::string result;
    absl::Status status;
    if (assignment.train()) {
      const stored::v1::Generation& generation = assignment.generation();
      ABSL_LOG(INFO) << "job " << seat_.spec().name() << ": generation " << generation.number()
                     << " starts at step " << generation.step() << " with "
                     << generation.members_size()
                     << (generation.members_size() == 1 ? " worker" : " workers");
      status = CatchErrors([&]() -> absl::Status {
        MUSTER_ASSIGN_OR_RETURN(result, participant.Train(generation));
        return absl::OkStatus();
      });
      CheckDevices();
    }
    if (absl::IsOutOfRange(status)) return status;
    // Such a failure ends the job, and its message is all that the user sees.
    if (absl::IsFailedPrecondition(status)) {
      status = Refused(status.message(), " (on worker ", setup_.site.name, ")");
    }
    // Whichever worker notices a changed file first, the others see only that their group broke.
    if (!status.ok()) status = workload_->ReloadChangedData().value_or(status);
    if (!status.ok())
      ABSL_LOG(INFO) << "generation " << assignment.generation_number()
                     << " broke: " << status.message();
    mailbox_.Announce([&](Report& report) {
      report.set_phase(Report::READY);
      report.set_generation(assignment.generation_number());
      report.set_error(Printable(status.message()));
      report.set_fatal(absl::IsFailedPrecondition(status));
      report.set_result(result);
    });
    return absl::OkStatus();
  }

  const WorkerSetup& setup_;
  Mailbox& mailbox_;
  Assignment seat_;
  std::unique_ptr<JobFiles> job_files_;
  std::unique_ptr<Workload> workload_;
  std::optional<Participant> participant_;
};

}  // namespace

void ServeJobs(const WorkerSetup& setup) {
  setup.backend.EnterDevice(0);
  ExitOnDeviceFaultAtTerminate(&setup);
  KeepFreedMemory();
  Assignment seat;
  while (true) {
    seat = setup.mailbox.AwaitAssignment(
        [&](const Assignment& next) { return !SameSeat(next, seat); });
    setup.mailbox.TakeSeat(seat);
    if (seat.job_uid().empty()) continue;
    ABSL_LOG(INFO) << "serving job " << seat.spec().name();
    JobSession(setup, seat).Run();
    // An idle worker should not sit on the last job's memory.
    malloc_trim(0);
    const absl::Status released = CatchErrors([&] {
      setup.backend.ReleaseMemory();
      return absl::OkStatus();
    });
    if (!released.ok()) ExitOnDeviceFault(setup);
  }
}

}  // namespace muster
