#include "common/machine/process.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include <absl/log/absl_check.h>
#include <absl/random/random.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include "common/base/text.h"
#include "common/machine/bundled_files.h"

namespace muster {
namespace {

// For what the libraries have no option. The environment is safe to change only before threads
// start.
void SetLibraryVariables() {
  // By default the AWS SDK adds checksums to uploads that GCS and other stores refuse.
  setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required", /*overwrite=*/0);
  // gRPC would apply this spelling too, and take example.com to cover myexample.com.
  if (const char* exempt = std::getenv("no_proxy"); exempt != nullptr && *exempt != '\0') {
    setenv("NO_PROXY", exempt, /*overwrite=*/1);
    unsetenv("no_proxy");
  }
}

}  // namespace

void HandleStopSignals(std::function<void(int signal)> handler) {
  std::signal(SIGPIPE, SIG_IGN);
  // A write past a limit on file size should fail, as on a full disk, and not end the process.
  std::signal(SIGXFSZ, SIG_IGN);
  // A pipe works whichever thread takes the signal, and libraries start threads of their own.
  static std::array<int, 2> ends;
  ABSL_CHECK_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  const auto forward = [](int signal) { std::ignore = write(ends[1], &signal, sizeof(signal)); };
  std::signal(SIGINT, forward);
  std::signal(SIGTERM, forward);
  // Under nohup it stays ignored.
  if (std::signal(SIGHUP, forward) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
  std::thread([handler = std::move(handler)] {
    // A closing terminal, or `timeout`, sends one request as two signals.
    absl::Time last = absl::InfinitePast();
    for (int signal = 0; read(ends[0], &signal, sizeof(signal)) > 0;) {
      if (absl::Now() - last < absl::Milliseconds(500)) continue;
      last = absl::Now();
      handler(signal);
    }
  }).detach();
}

int ExitStatus(std::string_view program, const absl::Status& status) {
  if (status.ok()) return 0;
  absl::FPrintF(stderr, "%s: %s\n", program, Printable(status.message()));
  return 1;
}

int RunMain(int (*main)(int, char**), int argc, char** argv) noexcept {
  try {
    UseBundledFiles();
    SetLibraryVariables();
    return main(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
    return 1;
  }
}

std::string NewId() {
  absl::BitGen bits;
  return absl::StrFormat("%016x%016x", absl::Uniform<uint64_t>(bits),
                         absl::Uniform<uint64_t>(bits));
}

}  // namespace muster
