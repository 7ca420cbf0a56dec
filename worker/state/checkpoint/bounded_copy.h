#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <absl/status/status.h>
#include <absl/synchronization/mutex.h>

#include "common/storage/files.h"
#include "worker/state/checkpoint/tensor_piece.h"

namespace muster {

// Lets a writer's thread read pieces as they were when this was made, while their owner trains on.
// The writer reads the state's own memory for as long as that stays the same. Before the owner
// changes it, it copies as much of the rest as the bound allows, and waits for the writer to read
// the remainder. A GPU's memory is read only by the owner, so all of it passes through the copy.
class BoundedCopy {
 public:
  // Call this on the owner's thread. However low `max_bytes` is, a GPU may copy one chunk.
  BoundedCopy(std::span<const TensorPiece> pieces, int64_t max_bytes,
              int64_t chunk_bytes = 8 << 20);

  // For the owner. Returns once the pieces may change.
  void Detach();

  // For the writer. Appends the bytes of the next piece.
  absl::Status ReadNext(Append append);
  // For either thread. Nothing more will be read, so neither waits for the other from now on.
  void Close();

  // The most bytes that were in the copy at once.
  int64_t peak_bytes() const;

 private:
  struct Chunk {
    at::Tensor values;
    size_t piece;
    bool changes;
    bool is_copy = false;
  };

  // Without `wait`, it stops at the first chunk that there is no room for.
  void CopyFromDevices(bool wait);
  // Releases the lock while it copies.
  void Copy(size_t index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasRoomFor(size_t index) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const int64_t max_bytes_;
  mutable absl::Mutex mutex_;
  absl::CondVar changed_;
  std::vector<Chunk> chunks_ ABSL_GUARDED_BY(mutex_);
  // The chunk that the writer reads, or will read next. It is done with all before it.
  size_t next_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t next_piece_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t held_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t peak_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace muster
