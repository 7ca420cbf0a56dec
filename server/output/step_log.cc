#include "server/output/step_log.h"

#include <charconv>
#include <filesystem>

#include <absl/strings/strip.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include "common/arrow_status.h"
#include "common/files.h"
#include "common/status.h"

namespace muster {
namespace {

constexpr int64_t kNoStep = -1;

// kNoStep for a line that is torn or not one of ours.
int64_t StepOf(std::string_view line) {
  int64_t step = kNoStep;
  if (line.ends_with("}\n") && absl::ConsumePrefix(&line, R"({"step":)")) {
    std::from_chars(line.data(), line.data() + line.size(), step);
  }
  return step;
}

}  // namespace

absl::Status StepLog::Append(std::span<const Line> lines) {
  if (!last_step_) MUSTER_RETURN_IF_ERROR(Rewind(std::numeric_limits<int64_t>::max()));
  int64_t last = std::exchange(last_step_, std::nullopt).value_or(kNoStep);
  std::string text;
  for (const Line& line : lines) {
    if (line.step <= last) continue;
    last = line.step;
    absl::StrAppend(&text, line.json, "\n");
  }
  MUSTER_RETURN_IF_ERROR(AppendToFile(path_, text));
  last_step_ = last;
  return absl::OkStatus();
}

absl::Status StepLog::Rewind(int64_t step) {
  if (last_step_ && *last_step_ <= step) return absl::OkStatus();
  last_step_.reset();
  int64_t last = kNoStep;
  if (Exists(path_)) {
    MUSTER_ASSIGN_OR_RETURN(const auto file, MapFile(path_));
    MUSTER_ASSIGN_OR_RETURN(const int64_t size, FromArrow(file->GetSize()));
    MUSTER_ASSIGN_OR_RETURN(const auto bytes, FromArrow(file->ReadAt(0, size)));
    std::string_view kept(*bytes);
    while (!kept.empty()) {
      // With no line break before it, npos + 1 is the start of the file.
      const size_t start = kept.substr(0, kept.size() - 1).rfind('\n') + 1;
      last = StepOf(kept.substr(start));
      if (last != kNoStep && last <= step) break;
      last = kNoStep;
      kept = kept.substr(0, start);
    }
    std::error_code error;
    std::filesystem::resize_file(path_, kept.size(), error);
    if (error) return Refused(path_, ": ", error.message());
  }
  last_step_ = last;
  return absl::OkStatus();
}

}  // namespace muster
