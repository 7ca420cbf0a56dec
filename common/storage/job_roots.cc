#include "common/storage/job_roots.h"

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "common/storage/roots.h"

namespace muster {
namespace {

absl::Status Readable(std::string_view field, const std::string& path) {
  return path.empty() ? absl::OkStatus() : At(field, Admit(path, FileAccess::kRead).status());
}

absl::Status Writable(const std::string& path) {
  return At("output", Admit(path, FileAccess::kWrite).status());
}

}  // namespace

absl::Status AdmitData(const v1::Data& data) {
  for (const std::string& path : data.train()) MUSTER_RETURN_IF_ERROR(Readable("data.train", path));
  for (int index = 0; index < data.mix_size(); ++index) {
    for (const std::string& path : data.mix(index).train()) {
      MUSTER_RETURN_IF_ERROR(Readable(absl::StrCat("data.mix.", index, ".train"), path));
    }
  }
  for (const std::string& path : data.validation()) {
    MUSTER_RETURN_IF_ERROR(Readable("data.validation", path));
  }
  return absl::OkStatus();
}

absl::Status AdmitModel(const v1::Model& model) {
  MUSTER_RETURN_IF_ERROR(Readable("model.exported.path", model.exported().path()));
  MUSTER_RETURN_IF_ERROR(
      Readable("model.exported.evaluation_path", model.exported().evaluation_path()));
  return Readable("model.initial_weights", model.initial_weights());
}

absl::Status AdmitOutput(const v1::JobSpec& spec) {
  MUSTER_RETURN_IF_ERROR(Readable("resume_from", spec.resume_from()));
  MUSTER_RETURN_IF_ERROR(Writable(spec.output()));
  std::vector<std::string_view> names = {layout::kCheckpoints, layout::kMetrics,
                                         layout::kValidation, layout::kSummary};
  names.insert(names.end(), layout::kResultFiles.begin(), layout::kResultFiles.end());
  for (const std::string_view name : names) {
    MUSTER_RETURN_IF_ERROR(Writable(JoinPath(spec.output(), name)));
  }
  return absl::OkStatus();
}

}  // namespace muster
