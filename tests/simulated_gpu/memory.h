// The simulated GPUs' memory, and pinned host memory. Both are cached as LibTorch caches them, and
// a block is filled with NaNs when it is new and when it is freed. A device pointer is a host
// pointer with its GPU in the top bits, so the host crashes if it follows one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "tests/simulated_gpu/streams.h"

namespace muster::simulated {

// For each GPU, from MUSTER_SIMULATED_GPU_MIB.
size_t Capacity();
size_t BytesReserved(int gpu);

// For use on `stream`, or pinned if that is null. Null if the GPU is full.
void* Allocate(Stream* stream, size_t size);
// The block may be handed out again at once, to the stream that it was for. Returns the sticky
// error of a stream that was recorded for it.
cudaError_t Free(void* pointer);
// Keeps the block from being handed out again until that stream has caught up with its freeing.
void RecordStream(const void* pointer, Stream* stream);
void EmptyCache();

// Until EndPool, the capturing thread's blocks come from a pool that only its graphs use.
void BeginPool(uint64_t pool);
void EndPool();
void ReleasePool(uint64_t pool);

bool IsOnDevice(const void* pointer);
bool IsPinned(const void* pointer);
// The address at which the next work on `stream` finds these bytes. They must be pinned, or lie in
// a live block of the stream's GPU, or with `any_gpu` of any.
char* Access(const void* pointer, size_t size, Stream* stream, bool any_gpu = false);

// Replaces the device pointers in an argument of a kernel, which may be a struct.
template <typename Value>
void TranslatePointers(Value& value, Stream* stream) {
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&value);
#endif
  constexpr size_t kWord = sizeof(void*);
  auto* bytes = reinterpret_cast<char*>(&value);
  for (size_t at = 0; alignof(Value) == kWord && at < sizeof(Value); at += kWord) {
    void* word = nullptr;
    std::memcpy(static_cast<void*>(&word), bytes + at, kWord);
    if (!IsOnDevice(word) && !(std::is_pointer_v<Value> && word != nullptr)) continue;
    word = Access(word, 0, stream);
    std::memcpy(bytes + at, static_cast<void*>(&word), kWord);
  }
}

}  // namespace muster::simulated
