#include "server/runtime/rendezvous.h"

#include <ranges>
#include <utility>

#include "common/status.h"

namespace muster {
namespace {

constexpr size_t kMaxEntryBytes = 1 << 20;
constexpr size_t kMaxKeys = 100'000;

}  // namespace

absl::Status Rendezvous::OverError(const Scope& scope) {
  return absl::AbortedError(absl::StrCat("generation ", scope.generation, " is over"));
}

absl::Status Rendezvous::Set(const Scope& scope, const std::string& key, const std::string& value) {
  auto& entries = scopes_[scope];
  if (key.size() + value.size() > kMaxEntryBytes || entries.size() >= kMaxKeys) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a generation may have ", kMaxKeys, " keys of ", kMaxEntryBytes, " bytes"));
  }
  Entry& entry = entries[key];
  entry.value = value;
  for (const Waiter& waiter : std::exchange(entry.waiters, {})) waiter(value);
  return absl::OkStatus();
}

void Rendezvous::Get(const Scope& scope, const std::string& key, Waiter waiter) {
  Entry& entry = scopes_[scope][key];
  if (entry.value) {
    waiter(*entry.value);
  } else {
    entry.waiters.push_back(std::move(waiter));
  }
}

void Rendezvous::Sweep(absl::FunctionRef<bool(const Scope&)> is_live) {
  std::erase_if(scopes_, [&](const auto& scope) {
    if (is_live(scope.first)) return false;
    for (const Entry& entry : scope.second | std::views::values) {
      for (const Waiter& waiter : entry.waiters) waiter(OverError(scope.first));
    }
    return true;
  });
}

}  // namespace muster
