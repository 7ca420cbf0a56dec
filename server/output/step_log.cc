#include "server/output/step_log.h"

#include <algorithm>
#include <charconv>

#include <absl/strings/strip.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include "common/base/status.h"
#include "common/storage/arrow_status.h"
#include "common/storage/files.h"

namespace muster {
namespace {

constexpr int64_t kNoStep = -1;
constexpr int64_t kFirstWindowBytes = 64 << 10;
constexpr int64_t kLargeWindowBytes = 16 << 20;

// kNoStep for a line that is torn or not one of ours.
int64_t StepOf(std::string_view line) {
  int64_t step = kNoStep;
  if (line.ends_with("}\n") && absl::ConsumePrefix(&line, R"({"step":)")) {
    std::from_chars(line.data(), line.data() + line.size(), step);
  }
  return step;
}

struct Cut {
  int64_t size = 0;
  int64_t last_step = kNoStep;
};

// Just after the last whole line that is not past `step`. Reads only the file's end.
absl::StatusOr<Cut> FindCut(const std::string& path, int64_t size, int64_t step) {
  MUSTER_ASSIGN_OR_RETURN(const auto file, OpenFile(path));
  for (int64_t window = kFirstWindowBytes; size > 0;) {
    const int64_t offset = std::max<int64_t>(size - window, 0);
    MUSTER_ASSIGN_OR_RETURN(const auto bytes,
                            At(path, FromArrow(file->ReadAt(offset, size - offset))));
    std::string_view kept(*bytes);
    while (!kept.empty()) {
      // With no line break before it, npos + 1 is the start of the window.
      const size_t start = kept.substr(0, kept.size() - 1).rfind('\n') + 1;
      if (start == 0 && offset > 0) break;
      const int64_t last = StepOf(kept.substr(start));
      if (last != kNoStep && last <= step) return Cut{offset + std::ssize(kept), last};
      kept = kept.substr(0, start);
    }
    size = offset + std::ssize(kept);
    window = std::max(2 * std::ssize(kept), std::min(2 * window, kLargeWindowBytes));
  }
  return Cut();
}

}  // namespace

absl::Status StepLog::Append(std::span<const Line> lines) {
  MUSTER_RETURN_IF_ERROR(Rewind(kNoCut));
  int64_t last = std::exchange(last_step_, std::nullopt).value_or(kNoStep);
  std::string text;
  for (const Line& line : lines) {
    if (line.step <= last) continue;
    last = line.step;
    absl::StrAppend(&text, line.json, "\n");
  }
  if (!text.empty() || lines.empty()) MUSTER_RETURN_IF_ERROR(AppendToFile(path_, text));
  last_step_ = last;
  return absl::OkStatus();
}

absl::Status StepLog::Rewind(int64_t step) {
  if (last_step_ && *last_step_ <= step) return absl::OkStatus();
  last_step_.reset();
  owed_cut_ = std::min(owed_cut_, step);
  MUSTER_RETURN_IF_ERROR(SettleFile(path_));
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path_));
  MUSTER_ASSIGN_OR_RETURN(const Cut cut,
                          facts.exists() ? FindCut(path_, facts.size, owed_cut_) : Cut());
  if (cut.size < facts.size) MUSTER_RETURN_IF_ERROR(TruncateFile(path_, cut.size));
  owed_cut_ = kNoCut;
  last_step_ = cut.last_step;
  return absl::OkStatus();
}

absl::Status StepLog::Settle() {
  if (owed_cut_ != kNoCut) MUSTER_RETURN_IF_ERROR(Rewind(kNoCut));
  return SettleFile(path_);
}

}  // namespace muster
