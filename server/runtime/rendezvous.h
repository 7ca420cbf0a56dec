#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

namespace muster {

// The keys through which the members of a generation find each other. One caller at a time.
class Rendezvous {
 public:
  struct Scope {
    std::string job_uid;
    int64_t generation;
    auto operator<=>(const Scope&) const = default;
  };
  // Called exactly once.
  using Waiter = std::function<void(const absl::StatusOr<std::string>&)>;

  absl::Status Set(const Scope& scope, const std::string& key, const std::string& value);
  void Get(const Scope& scope, const std::string& key, Waiter waiter);
  // Forgets the scopes that are no longer live, and fails their waiters.
  void Sweep(absl::FunctionRef<bool(const Scope&)> is_live);

  static absl::Status OverError(const Scope& scope);

 private:
  struct Entry {
    std::optional<std::string> value;
    std::vector<Waiter> waiters;
  };

  std::map<Scope, std::map<std::string, Entry>> scopes_;
};

}  // namespace muster
