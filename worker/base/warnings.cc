#include "worker/base/warnings.h"

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include <absl/log/absl_log.h>
#include <c10/util/Exception.h>

namespace muster {
namespace {

// Logs the first warning from each place in LibTorch's source, and drops the later ones.
class OnceHandler final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    const c10::SourceLocation& place = warning.source_location();
    const std::scoped_lock lock(mutex_);
    if (seen_.emplace(absl::NullSafeStringView(place.file), place.line).second) {
      ABSL_LOG(WARNING) << "LibTorch: " << warning.msg();
    }
  }

 private:
  std::mutex mutex_;
  // By their places in LibTorch's source, since their texts may hold numbers.
  std::set<std::pair<std::string, uint32_t>> seen_;
};

}  // namespace

void LogEachWarningOnce() {
  static OnceHandler handler;
  c10::WarningUtils::set_warning_handler(&handler);
}

}  // namespace muster
