#include "worker/data/tensors/page_budget.h"

#include <sys/mman.h>

#include <algorithm>

namespace muster {
namespace {

constexpr uintptr_t kNearBytes = 4096;

uintptr_t AddressOf(const uint8_t* byte) { return reinterpret_cast<uintptr_t>(byte); }

}  // namespace

bool PageBudget::Continues(std::span<const uint8_t> bytes) {
  const uintptr_t start = AddressOf(bytes.data());
  return start - last_end_.exchange(start + bytes.size(), std::memory_order_relaxed) < kNearBytes;
}

void PageBudget::Charge(std::span<const uint8_t> file, std::span<const uint8_t> bytes) {
  const uintptr_t file_start = AddressOf(file.data());
  const uintptr_t start = AddressOf(bytes.data());
  const absl::MutexLock lock(mutex_);
  for (uintptr_t block = start - (start % kBlockBytes); block < start + bytes.size();
       block += kBlockBytes) {
    // Cut to the file, since MADV_DONTNEED would erase any other memory.
    const size_t first = std::max(block, file_start) - file_start;
    const size_t size = std::min(block + kBlockBytes - file_start, file.size()) - first;
    if (blocks_.try_emplace(&file[first], size).second) charged_ += size;
  }
  if (charged_ <= kBytes) return;
  // A failure costs only memory.
  for (const auto& [block, size] : blocks_)
    madvise(const_cast<uint8_t*>(block), size, MADV_DONTNEED);
  blocks_.clear();
  charged_ = 0;
}

}  // namespace muster
