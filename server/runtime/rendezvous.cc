#include "server/runtime/rendezvous.h"

#include <algorithm>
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
// Of one key's values together, which must fit a message.
constexpr size_t kMaxGatheredBytes = 32 << 20;

absl::Status Over(int64_t generation) {
  return absl::AbortedError(absl::StrCat("generation ", generation, " is over"));
}

absl::Status TooMuch() {
  return absl::ResourceExhaustedError(
      absl::StrCat("a generation may have ", kMaxKeys, " keys of ", kMaxEntryBytes, " bytes"));
}

Rendezvous::Gathered EncodeGathered(const std::map<int, std::string>& by_index) {
  const auto values = by_index | std::views::values;
  const bool all_equal = std::ranges::adjacent_find(values, std::not_equal_to()) == values.end();
  protocol::v1::AllGatherResponse response;
  for (const std::string& value : values) {
    response.add_values(value);
    if (all_equal) break;
  }
  return std::make_shared<const std::string>(response.SerializeAsString());
}

}  // namespace

absl::StatusOr<Rendezvous::Meeting*> Rendezvous::MeetingOf(const std::string& job_uid,
                                                           int64_t generation) {
  const auto found = meetings_.find(job_uid);
  if (found == meetings_.end() || found->second.generation != generation) return Over(generation);
  return &found->second;
}

absl::StatusOr<Rendezvous::Entry*> Rendezvous::EntryOf(const Key& key) {
  MUSTER_ASSIGN_OR_RETURN(Meeting * meeting, MeetingOf(key.job_uid(), key.generation()));
  auto& entries = meeting->entries;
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

absl::StatusOr<Rendezvous::Gathering*> Rendezvous::Contribute(
    const protocol::v1::AllGatherRequest& request) {
  const Key& key = request.key();
  MUSTER_ASSIGN_OR_RETURN(Meeting * meeting, MeetingOf(key.job_uid(), key.generation()));
  if (request.index() < 0 || request.index() >= request.count()) {
    return Invalid("index: ", request.index(), " is not one of ", request.count());
  }
  if (const auto known = meeting->gatherings.find(key.name()); known != meeting->gatherings.end()) {
    Gathering& gathering = known->second;
    const auto given = gathering.values.find(request.index());
    const bool is_repeated = given != gathering.values.end();
    if (gathering.count != request.count() || (is_repeated && given->second != request.value())) {
      return Refused("key ", key.name(), " is in use by another meeting");
    }
    if (is_repeated) return &gathering;
    if (gathering.bytes + request.value().size() > kMaxGatheredBytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the values of a key may have ", kMaxGatheredBytes, " bytes together"));
    }
  }
  if (meeting->gathered_values >= kMaxKeys ||
      key.name().size() + request.value().size() > kMaxEntryBytes) {
    return TooMuch();
  }
  ++meeting->gathered_values;
  Gathering& gathering = meeting->gatherings[key.name()];
  gathering.count = request.count();
  gathering.values[request.index()] = request.value();
  gathering.bytes += request.value().size();
  if (std::ssize(gathering.values) == gathering.count) {
    gathering.answer = EncodeGathered(gathering.values);
  }
  return &gathering;
}

void Rendezvous::AllGather(const protocol::v1::AllGatherRequest& request, GatherWaiter waiter) {
  absl::ReleasableMutexLock lock(mutex_);
  const absl::StatusOr<Gathering*> gathering = Contribute(request);
  if (!gathering.ok()) {
    lock.Release();
    waiter(gathering.status());
    return;
  }
  (*gathering)->waiters.push_back(std::move(waiter));
  const Gathered answer = (*gathering)->answer;
  if (answer == nullptr) return;
  const std::vector<GatherWaiter> waiters = std::exchange((*gathering)->waiters, {});
  lock.Release();
  for (const GatherWaiter& each : waiters) each(answer);
}

absl::StatusOr<std::string> Rendezvous::Secret(const std::string& job_uid, int64_t generation) {
  std::array<uint8_t, kSecretBytes> random{};
  if (RAND_priv_bytes(random.data(), random.size()) != 1) {
    return absl::InternalError("OpenSSL has no random numbers");
  }
  const absl::MutexLock lock(mutex_);
  MUSTER_ASSIGN_OR_RETURN(Meeting * meeting, MeetingOf(job_uid, generation));
  std::string& secret = meeting->secret;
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
  for (const Gathering& gathering : meeting.gatherings | std::views::values) {
    for (const GatherWaiter& waiter : gathering.waiters) waiter(Over(meeting.generation));
  }
}

}  // namespace muster
