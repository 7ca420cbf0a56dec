#include "common/storage/range_cache.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>

#include <absl/strings/numbers.h>

#include "common/base/status.h"
#include "common/storage/in_parallel.h"

namespace muster {
namespace {

constexpr int kDefaultCacheMiB = 256;
// Ranges that touch are joined up to this size, so that a long run still takes several connections.
constexpr int64_t kMaxJoinedBytes = 1 << 20;
// How often a waiting read asks whether to go on, and how long it rests after a failure.
constexpr std::chrono::milliseconds kPatienceInterval(250);

}  // namespace

// An entry of the cache.
struct CachedRange {
  using Key = std::tuple<const RangeSource*, int64_t, int64_t>;

  static Key KeyOf(const ByteRange& range) {
    return {range.source.get(), range.offset, range.size};
  }
  Key key() const { return KeyOf(range); }

  ByteRange range;
  // Neither is set until the request has ended, and then neither changes.
  RangeCache::Bytes bytes;
  absl::Status failure;
};

// One request. Ranges that nobody holds any longer are not kept.
struct RangeRequest {
  ByteRange whole;
  std::vector<std::weak_ptr<CachedRange>> parts;
};

// The threads that fetch share this with the cache, which they may outlive.
class RangeCache::State : public std::enable_shared_from_this<State> {
 public:
  using Entries = std::vector<std::shared_ptr<CachedRange>>;

  explicit State(int64_t max_bytes) : max_bytes_(max_bytes) {}

  // Returns an entry for each range, and has those fetched that are new.
  Entries Request(std::span<const ByteRange> ranges) {
    const std::scoped_lock lock(mutex_);
    Entries entries;
    Entries added;
    for (const ByteRange& range : ranges) {
      const auto [place, is_new] = places_.try_emplace(CachedRange::KeyOf(range));
      if (is_new) {
        added.push_back(std::make_shared<CachedRange>(CachedRange{.range = range}));
        place->second = by_age_.insert(by_age_.end(), added.back());
        bytes_ += range.size + kOverheadBytes;
      } else {
        by_age_.splice(by_age_.end(), by_age_, place->second);
      }
      entries.push_back(by_age_.back());
    }
    while (bytes_ > max_bytes_) Forget(*by_age_.front());
    Queue(std::move(added));
    return entries;
  }

  // Waits briefly. Returns whether all entries have their bytes, or the failure of one.
  absl::StatusOr<bool> Await(const Entries& entries) {
    std::unique_lock lock(mutex_);
    absl::Status failure;
    auto next = entries.begin();
    const bool ended = changed_.wait_for(lock, kPatienceInterval, [&] {
      while (next != entries.end() && (*next)->bytes != nullptr) ++next;
      if (next != entries.end()) failure = (*next)->failure;
      return next == entries.end() || !failure.ok();
    });
    MUSTER_RETURN_IF_ERROR(failure);
    return ended;
  }

  void Clear() {
    const std::scoped_lock lock(mutex_);
    queue_.clear();
    while (!by_age_.empty()) Forget(*by_age_.front());
  }

  int64_t bytes() const {
    const std::scoped_lock lock(mutex_);
    return bytes_;
  }

 private:
  using List = std::list<std::shared_ptr<CachedRange>>;

  void Queue(Entries entries) {
    std::ranges::sort(entries, {}, &CachedRange::key);
    for (bool first = true; const std::shared_ptr<CachedRange>& entry : entries) {
      if (std::exchange(first, false) || !Extend(queue_.back().whole, entry->range)) {
        queue_.push_back({.whole = entry->range});
      }
      queue_.back().parts.push_back(entry);
    }
    for (size_t started = 0; started < queue_.size() && threads_ < kRequestsAtOnce; ++started) {
      std::thread(&State::Serve, shared_from_this()).detach();
      ++threads_;
    }
  }

  // `next` starts no earlier than `whole`, if they are of one source.
  static bool Extend(ByteRange& whole, const ByteRange& next) {
    const int64_t size = std::max(whole.size, next.offset + next.size - whole.offset);
    const bool joins = next.source == whole.source && next.offset <= whole.offset + whole.size &&
                       size <= kMaxJoinedBytes;
    if (joins) whole.size = size;
    return joins;
  }

  // A thread ends as soon as the queue is empty, since starting one costs far less than a request.
  void Serve() {
    std::unique_lock lock(mutex_);
    while (!queue_.empty()) {
      const RangeRequest request = std::move(queue_.front());
      queue_.pop_front();
      if (std::ranges::all_of(request.parts, &std::weak_ptr<CachedRange>::expired)) continue;
      lock.unlock();
      const absl::StatusOr<std::string> bytes =
          request.whole.source->Read(request.whole.offset, request.whole.size);
      lock.lock();
      Settle(request, bytes);
      // In an outage, each of the others would take just as long to fail.
      if (absl::IsUnavailable(bytes.status())) {
        for (const RangeRequest& other : std::exchange(queue_, {})) Settle(other, bytes);
      }
      changed_.notify_all();
    }
    --threads_;
  }

  void Settle(const RangeRequest& request, const absl::StatusOr<std::string>& bytes) {
    for (const std::weak_ptr<CachedRange>& part : request.parts) {
      const std::shared_ptr<CachedRange> entry = part.lock();
      if (entry == nullptr) continue;
      if (bytes.ok()) {
        entry->bytes = std::make_shared<const std::string>(
            *bytes, entry->range.offset - request.whole.offset, entry->range.size);
      } else {
        entry->failure = bytes.status();
        Forget(*entry);
      }
    }
  }

  void Forget(const CachedRange& entry) {
    const auto place = places_.find(entry.key());
    // It may have made room already, and been asked for again since.
    if (place == places_.end() || place->second->get() != &entry) return;
    bytes_ -= entry.range.size + kOverheadBytes;
    by_age_.erase(place->second);
    places_.erase(place);
  }

  const int64_t max_bytes_;
  // It guards the rest, and what the entries hold.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // The entry that was asked for longest ago comes first.
  List by_age_;
  std::map<CachedRange::Key, List::iterator> places_;
  int64_t bytes_ = 0;
  std::deque<RangeRequest> queue_;
  int threads_ = 0;
};

absl::StatusOr<std::shared_ptr<RangeCache>> RangeCache::Shared() {
  int mebibytes = kDefaultCacheMiB;
  if (const char* text = std::getenv("MUSTER_S3_CACHE_MIB");
      text != nullptr && *text != '\0' && (!absl::SimpleAtoi(text, &mebibytes) || mebibytes < 1)) {
    return Refused("MUSTER_S3_CACHE_MIB must be a whole number from 1");
  }
  static std::mutex mutex;
  static auto* const shared = new std::weak_ptr<RangeCache>();
  const std::scoped_lock lock(mutex);
  std::shared_ptr<RangeCache> cache = shared->lock();
  if (cache == nullptr) *shared = cache = std::make_shared<RangeCache>(int64_t{mebibytes} << 20);
  return cache;
}

RangeCache::RangeCache(int64_t max_bytes) : state_(std::make_shared<State>(max_bytes)) {}

RangeCache::~RangeCache() { state_->Clear(); }

void RangeCache::Prefetch(std::span<const ByteRange> ranges) { state_->Request(ranges); }

absl::StatusOr<std::vector<RangeCache::Bytes>> RangeCache::Read(std::span<const ByteRange> ranges,
                                                                const Patience& patience) {
  State::Entries entries = state_->Request(ranges);
  absl::Status trouble;
  while (true) {
    const absl::StatusOr<bool> arrived = state_->Await(entries);
    if (arrived.ok() && *arrived) break;
    if (!arrived.ok()) {
      trouble = arrived.status();
      if (!absl::IsUnavailable(trouble) || patience == nullptr) return trouble;
    }
    if (patience != nullptr && !patience(trouble)) {
      return trouble.ok() ? absl::UnavailableError("stopped waiting for the data") : trouble;
    }
    if (arrived.ok()) continue;
    std::this_thread::sleep_for(kPatienceInterval);
    entries = state_->Request(ranges);
  }
  std::vector<Bytes> result(entries.size());
  std::ranges::transform(entries, result.begin(), &CachedRange::bytes);
  return result;
}

int64_t RangeCache::bytes() const { return state_->bytes(); }

}  // namespace muster
