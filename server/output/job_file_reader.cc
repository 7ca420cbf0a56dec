#include "server/output/job_file_reader.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include "common/base/proto_time.h"
#include "common/base/status.h"
#include "common/protocol/job_state.h"
#include "common/spec/output_layout.h"
#include "common/storage/arrow_status.h"
#include "common/storage/tail.h"
#include "server/output/earlier_run.h"

namespace muster {
namespace {

constexpr int64_t kSentPartBytes = 1 << 20;

// Returns how many bytes it has sent. A missing file has none.
absl::StatusOr<int64_t> SendWholeFile(const std::string& path, Append send) {
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
  if (facts.size == 0 || !facts.exists()) return 0;
  MUSTER_ASSIGN_OR_RETURN(const auto file, OpenFile(path));
  int64_t sent = 0;
  while (sent < facts.size) {
    const int64_t wanted = std::min(kSentPartBytes, facts.size - sent);
    MUSTER_ASSIGN_OR_RETURN(const auto part, At(path, FromArrow(file->ReadAt(sent, wanted))));
    // A rollback has cut it short.
    if (part->size() == 0) break;
    MUSTER_RETURN_IF_ERROR(send(std::string_view(*part)));
    sent += part->size();
  }
  return sent;
}

absl::Status SendWithTail(const std::string& path, Append send) {
  MUSTER_ASSIGN_OR_RETURN(int64_t end, SendWholeFile(path, send));
  for (int64_t last = end; last > 0 && end >= kLeastBytesWithTail; end += last) {
    MUSTER_ASSIGN_OR_RETURN(last, SendWholeFile(PieceOfTail(path, end), send));
  }
  return absl::OkStatus();
}

// A live job has its output locked.
absl::Status CheckStillItsOutput(const v1::Job& job) {
  const std::string& output = job.spec().output();
  bool is_own = true;
  if (job.state() == v1::Job::SUCCEEDED) {
    MUSTER_ASSIGN_OR_RETURN(is_own, OwnsResult(output, job.uid()));
  } else if (HasEnded(job)) {
    const absl::Status later = CheckNoLaterRun(output, job.uid(), FromProto(job.create_time()));
    is_own = !absl::IsAlreadyExists(later);
    if (is_own) return later;
  }
  if (is_own) return absl::OkStatus();
  return Refused("the files of job ", job.name(), " are no longer in ", output);
}

}  // namespace

absl::Status ReadFileOfJob(const v1::Job& job, bool output_opened,
                           v1::ReadJobFileRequest::File file, Append send) {
  using Request = v1::ReadJobFileRequest;
  std::string_view name;
  if (file == Request::SUMMARY) name = layout::kSummary;
  if (file == Request::METRICS) name = layout::kMetrics;
  if (file == Request::VALIDATION) name = layout::kValidation;
  if (name.empty()) return Invalid("file: must be SUMMARY, METRICS or VALIDATION");
  if (file == Request::SUMMARY && job.state() != v1::Job::SUCCEEDED) {
    return Refused("job ", job.name(), " has no summary: it is ", v1::Job::State_Name(job.state()));
  }
  // Until then, the output may hold an earlier run.
  if (!output_opened) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(CheckStillItsOutput(job));
  return SendWithTail(JoinPath(job.spec().output(), name), send);
}

}  // namespace muster
