#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/storage/pinned_file.h"

namespace muster {

struct ByteRange {
  std::shared_ptr<const RangeSource> source;
  int64_t offset = 0;
  int64_t size = 0;
};

// Is asked a few times a second, while a read waits, whether it should go on waiting. `trouble` is
// the store's latest failure in that wait, and OK if there has been none.
using Patience = std::function<bool(const absl::Status& trouble)>;

// Fetches ranges of files on background threads, and keeps the ones that were asked for last. It
// fetches no byte beyond those, and joins ranges that touch into one request. A range is found
// again only by the same offset and size. For any number of threads.
class RangeCache {
 public:
  using Bytes = std::shared_ptr<const std::string>;

  // What a range counts towards the bound, beside its own bytes.
  static constexpr int64_t kOverheadBytes = 256;

  // Returns the process's cache, whose bound comes from MUSTER_S3_CACHE_MIB. It lasts while anybody
  // holds it.
  static absl::StatusOr<std::shared_ptr<RangeCache>> Shared();

  // Ranges that are yet to arrive count towards `max_bytes`. Those that a caller of Read still
  // waits for or holds may go beyond it.
  explicit RangeCache(int64_t max_bytes);
  RangeCache(const RangeCache&) = delete;
  RangeCache& operator=(const RangeCache&) = delete;
  // Does not wait for requests that are under way.
  ~RangeCache();

  // Starts to fetch ranges that will soon be read. A failure is left for that read to meet again.
  void Prefetch(std::span<const ByteRange> ranges);
  // Returns the bytes of each range. While the store fails, it tries again for as long as
  // `patience` allows, and not at all if that is null. Giving up is UNAVAILABLE.
  absl::StatusOr<std::vector<Bytes>> Read(std::span<const ByteRange> ranges,
                                          const Patience& patience);

  // What counts towards the bound now.
  int64_t bytes() const;

 private:
  class State;

  std::shared_ptr<State> state_;
};

}  // namespace muster
