#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace muster {

// A process that cannot outlive this object, nor the thread that started it. It is in a process
// group of its own, so Ctrl-C reaches only its parent.
class Child {
 public:
  // The program is one that is installed beside this one. Its standard output goes to ReadLine
  // if `read_output`, and otherwise nowhere.
  static absl::StatusOr<std::unique_ptr<Child>> Start(const std::string& program,
                                                      std::vector<std::string> arguments,
                                                      bool read_output);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Returns the next line of the child's output; empty if it ends without one.
  std::string ReadLine() const;
  // Returns the child's status as waitpid gives it, once it has ended.
  std::optional<int> Poll();
  // Asks it to end, and waits for a few seconds.
  void Terminate();

 private:
  Child(pid_t pid, int output) : pid_(pid), output_(output) {}

  pid_t pid_;
  int output_;
  std::optional<int> status_;
};

// Replaces this process with a program that is installed beside it. Returns only if it cannot.
absl::Status Become(const std::string& program, std::vector<std::string> arguments);

}  // namespace muster
