#include "server/cli/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include <absl/time/clock.h>

#include "common/base/status.h"

namespace muster {
namespace {

// Puts the program's path before `arguments`, into which the result points.
absl::StatusOr<std::vector<char*>> CommandLine(const std::string& program,
                                               std::vector<std::string>& arguments) {
  const std::string path =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename(program);
  if (access(path.c_str(), X_OK) != 0)
    return Refused(path, " is missing; install the three programs together");
  arguments.insert(arguments.begin(), path);
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  return argv;
}

}  // namespace

absl::Status Become(const std::string& program, std::vector<std::string> arguments) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<char*> argv, CommandLine(program, arguments));
  execv(argv[0], argv.data());
  return absl::ErrnoToStatus(errno, "cannot start " + program);
}

absl::StatusOr<std::unique_ptr<Child>> Child::Start(const std::string& program,
                                                    std::vector<std::string> arguments,
                                                    bool read_output) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<char*> argv, CommandLine(program, arguments));

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    return absl::ErrnoToStatus(errno, "cannot start " + program);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setpgid(0, 0);
    // Outside the terminal's process group, it must still be able to write errors there.
    std::signal(SIGTTOU, SIG_IGN);
    dup2(read_output ? ends[1] : open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
    if (getppid() == parent) execv(argv[0], argv.data());
    _exit(1);
  }
  const int error = errno;
  close(ends[1]);
  if (pid > 0) return std::unique_ptr<Child>(new Child(pid, ends[0]));
  close(ends[0]);
  return absl::ErrnoToStatus(error, "cannot start " + program);
}

Child::~Child() {
  if (!Poll()) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  close(output_);
}

std::string Child::ReadLine() const {
  std::string line;
  for (char letter = 0; read(output_, &letter, 1) == 1 && letter != '\n';) line += letter;
  return line;
}

std::optional<int> Child::Poll() {
  if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
  return status_;
}

void Child::Terminate() {
  if (!Poll()) kill(pid_, SIGTERM);
  const absl::Time deadline = absl::Now() + absl::Seconds(5);
  while (!Poll() && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(2));
}

}  // namespace muster
