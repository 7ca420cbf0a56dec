#include "server/runtime/rendezvous.h"

#include <array>
#include <ranges>
#include <utility>

#include <openssl/rand.h>

#include "common/base/status.h"

namespace muster {
namespace {

constexpr size_t kMaxEntryBytes = 1 << 20;
constexpr size_t kSecretBytes = 32;
constexpr size_t kMaxKeys = 100'000;

absl::Status Over(int64_t generation) {
  return absl::AbortedError(absl::StrCat("generation ", generation, " is over"));
}

absl::Status TooMuch() {
  return absl::ResourceExhaustedError(
      absl::StrCat("a generation may have ", kMaxKeys, " keys of ", kMaxEntryBytes, " bytes"));
}

}  // namespace

absl::StatusOr<Rendezvous::Entry*> Rendezvous::EntryOf(const Key& key) {
  const auto meeting = meetings_.find(key.job_uid());
  if (meeting == meetings_.end() || meeting->second.generation != key.generation())
    return Over(key.generation());
  auto& entries = meeting->second.entries;
  const bool is_full = entries.size() >= kMaxKeys && !entries.contains(key.name());
  if (is_full || key.name().size() > kMaxEntryBytes) return TooMuch();
  return &entries[key.name()];
}

absl::Status Rendezvous::Set(const Key& key, const std::string& value) {
  if (key.name().size() + value.size() > kMaxEntryBytes) return TooMuch();
  absl::ReleasableMutexLock lock(mutex_);
  MUSTER_ASSIGN_OR_RETURN(Entry * entry, EntryOf(key));
  entry->value = value;
  const std::vector<Waiter> waiters = std::exchange(entry->waiters, {});
  lock.Release();
  for (const Waiter& waiter : waiters) waiter(value);
  return absl::OkStatus();
}

void Rendezvous::Get(const Key& key, Waiter waiter) {
  absl::ReleasableMutexLock lock(mutex_);
  const absl::StatusOr<Entry*> entry = EntryOf(key);
  if (entry.ok() && !(*entry)->value) {
    (*entry)->waiters.push_back(std::move(waiter));
    return;
  }
  const auto answer = entry.ok() ? absl::StatusOr<std::string>(*(*entry)->value) : entry.status();
  lock.Release();
  waiter(answer);
}

absl::StatusOr<std::string> Rendezvous::Secret(const std::string& job_uid, int64_t generation) {
  std::array<uint8_t, kSecretBytes> random{};
  if (RAND_priv_bytes(random.data(), random.size()) != 1) {
    return absl::InternalError("OpenSSL has no random numbers");
  }
  const absl::MutexLock lock(mutex_);
  const auto meeting = meetings_.find(job_uid);
  if (meeting == meetings_.end() || meeting->second.generation != generation)
    return Over(generation);
  std::string& secret = meeting->second.secret;
  if (secret.empty()) secret.assign(random.begin(), random.end());
  return secret;
}

void Rendezvous::Open(const std::string& job_uid, int64_t generation) {
  absl::ReleasableMutexLock lock(mutex_);
  if (stopped_) return;
  Meeting& meeting = meetings_[job_uid];
  const Meeting old =
      meeting.generation == generation ? Meeting() : std::exchange(meeting, {generation});
  if (generation == 0) meetings_.erase(job_uid);
  lock.Release();
  FailWaiters(old);
}

void Rendezvous::Stop() {
  absl::ReleasableMutexLock lock(mutex_);
  stopped_ = true;
  const std::map<std::string, Meeting> all = std::exchange(meetings_, {});
  lock.Release();
  for (const Meeting& meeting : all | std::views::values) FailWaiters(meeting);
}

void Rendezvous::FailWaiters(const Meeting& meeting) {
  for (const Entry& entry : meeting.entries | std::views::values) {
    for (const Waiter& waiter : entry.waiters) waiter(Over(meeting.generation));
  }
}

}  // namespace muster
