#include "tests/simulated_gpu/memory.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>

namespace muster::simulated {
namespace {

constexpr size_t kDefaultMib = 8 << 10;
constexpr size_t kAlignment = 512;
constexpr int kPoison = 0xFF;
constexpr int kTagShift = 48;
// No x86-64 address starts like this, and no number that Muster gives a kernel.
constexpr uintptr_t kFirstTag = 0xDEA0;

// A freed block serves only the same stream, pool and size. Sizes are exact, for ASan's sake.
using Kind = std::tuple<Stream*, uint64_t, size_t>;

struct Block {
  char* bytes;
  size_t size;
  Stream* stream;
  uint64_t pool;
  bool live = true;
  // The latest work on each other stream that touches it.
  std::map<Stream*, Point> uses;
  std::set<Stream*> recorded;
  // Once it is freed, what must be reached before it is handed out again.
  std::vector<Point> busy_until;
};

struct Memory {
  std::mutex mutex;
  std::map<const char*, Block> blocks;
  std::multimap<Kind, Block*> cache;
  std::set<uint64_t> live_pools;
  std::array<size_t, kGpus> reserved{};
};

Memory& TheMemory() {
  static auto* memory = new Memory;
  return *memory;
}

thread_local uint64_t current_pool = 0;

// NOLINTBEGIN(performance-no-int-to-ptr)
void* Tagged(const Block& block) {
  const uintptr_t tag = block.stream == nullptr ? 0 : kFirstTag + block.stream->gpu;
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(block.bytes) | tag << kTagShift);
}

char* Untagged(const void* pointer) {
  constexpr uintptr_t kMask = (uintptr_t{1} << kTagShift) - 1;
  return reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(pointer) & kMask);
}
// NOLINTEND(performance-no-int-to-ptr)

// Needs the lock.
Block* Find(const void* pointer, size_t size = 0) {
  const char* address = Untagged(pointer);
  const auto after = TheMemory().blocks.upper_bound(address);
  if (after == TheMemory().blocks.begin()) return nullptr;
  Block& block = std::prev(after)->second;
  return block.live && address + size <= block.bytes + block.size ? &block : nullptr;
}

void* TakeCached(const Kind& kind) {
  const std::scoped_lock lock(TheMemory().mutex);
  for (auto [entry, end] = TheMemory().cache.equal_range(kind); entry != end; ++entry) {
    Block& block = *entry->second;
    if (!std::ranges::all_of(block.busy_until, IsReached)) continue;
    TheMemory().cache.erase(entry);
    if (block.stream == nullptr) std::memset(block.bytes, kPoison, block.size);
    block.live = true;
    return Tagged(block);
  }
  return nullptr;
}

void* TakeNew(const Kind& kind) {
  const auto [stream, pool, size] = kind;
  const std::scoped_lock lock(TheMemory().mutex);
  if (stream != nullptr && TheMemory().reserved[stream->gpu] + size > Capacity()) return nullptr;
  void* memory = nullptr;
  if (posix_memalign(&memory, kAlignment, size) != 0) return nullptr;
  if (stream != nullptr) TheMemory().reserved[stream->gpu] += size;
  auto* bytes = static_cast<char*>(std::memset(memory, kPoison, size));
  return Tagged(TheMemory().blocks[bytes] = {bytes, size, stream, pool});
}

}  // namespace

size_t Capacity() {
  static const char* const kMib = std::getenv("MUSTER_SIMULATED_GPU_MIB");
  return (kMib == nullptr ? kDefaultMib : std::stoull(kMib)) << 20;
}

size_t BytesReserved(int gpu) {
  const std::scoped_lock lock(TheMemory().mutex);
  return TheMemory().reserved.at(gpu);
}

void* Allocate(Stream* stream, size_t size) {
  const bool captured = stream != nullptr && stream->capture != nullptr;
  const Kind kind(stream, captured ? current_pool : 0, std::max<size_t>(size, 1));
  if (void* cached = TakeCached(kind)) return cached;
  WaitAsAllocation();
  if (void* fresh = TakeNew(kind)) return fresh;
  // LibTorch frees nothing during a capture.
  if (!captured) EmptyCache();
  return TakeNew(kind);
}

cudaError_t Free(void* pointer) {
  const std::scoped_lock lock(TheMemory().mutex);
  Block* block = Find(pointer);
  if (block == nullptr) Misuse("memory was freed twice");
  const Point freed = block->stream == nullptr ? Point() : End(block->stream);
  for (const auto& [stream, use] : std::exchange(block->uses, {})) {
    if (block->recorded.contains(stream) || StickyError(stream->gpu) != cudaSuccess) continue;
    if (!Precedes(use, freed)) Misuse("memory was freed that another stream has yet to use");
  }
  cudaError_t error = cudaSuccess;
  block->busy_until.clear();
  for (Stream* stream : std::exchange(block->recorded, {})) {
    block->busy_until.push_back(End(stream));
    error = std::max(error, StickyError(stream->gpu));
  }
  // A graph goes on using its pool's blocks after the capture, whoever frees them.
  if (block->stream != nullptr && block->busy_until.empty() &&
      (block->pool != 0) == (block->stream->capture != nullptr)) {
    Enqueue(block->stream, [block] { std::memset(block->bytes, kPoison, block->size); });
  }
  block->live = false;
  TheMemory().cache.emplace(Kind(block->stream, block->pool, block->size), block);
  return error;
}

void RecordStream(const void* pointer, Stream* stream) {
  const std::scoped_lock lock(TheMemory().mutex);
  Block* block = Find(pointer);
  if (block != nullptr && block->stream != stream) block->recorded.insert(stream);
}

void EmptyCache() {
  std::vector<Block*> doomed;
  std::unique_lock lock(TheMemory().mutex);
  std::erase_if(TheMemory().cache, [&](const auto& entry) {
    if (TheMemory().live_pools.contains(entry.second->pool)) return false;
    doomed.push_back(entry.second);
    return true;
  });
  lock.unlock();
  if (doomed.empty()) return;
  WaitAsAllocation();
  for (const Block* block : doomed) {
    if (block->stream != nullptr) Reach(End(block->stream));
    std::ranges::for_each(block->busy_until, Reach);
  }
  lock.lock();
  for (const Block* block : doomed) {
    if (block->stream != nullptr) TheMemory().reserved[block->stream->gpu] -= block->size;
    std::free(TheMemory().blocks.extract(block->bytes).mapped().bytes);
  }
}

void BeginPool(uint64_t pool) {
  const std::scoped_lock lock(TheMemory().mutex);
  TheMemory().live_pools.insert(current_pool = pool);
}

void EndPool() { current_pool = 0; }

void ReleasePool(uint64_t pool) {
  const std::scoped_lock lock(TheMemory().mutex);
  TheMemory().live_pools.erase(pool);
}

bool IsOnDevice(const void* pointer) {
  return (reinterpret_cast<uintptr_t>(pointer) >> kTagShift) - kFirstTag < kGpus;
}

bool IsPinned(const void* pointer) {
  const std::scoped_lock lock(TheMemory().mutex);
  return !IsOnDevice(pointer) && Find(pointer, 1) != nullptr;
}

char* Access(const void* pointer, size_t size, Stream* stream, bool any_gpu) {
  const std::scoped_lock lock(TheMemory().mutex);
  Block* block = Find(pointer, size);
  if (block == nullptr) Misuse("a GPU was given memory that is freed, too short, or the host's");
  if (block->stream != nullptr && block->stream->gpu != stream->gpu && !any_gpu) {
    Misuse("a GPU was given another GPU's memory");
  }
  if (block->stream != stream && stream->capture == nullptr) {
    block->uses[stream] = {stream, End(stream).position + 1};
  }
  return Untagged(pointer);
}

}  // namespace muster::simulated
