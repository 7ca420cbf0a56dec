#include "worker/state/checkpoint/bounded_copy.h"

#include <algorithm>

#include <absl/cleanup/cleanup.h>

#include "common/base/status.h"
#include "worker/base/allocate.h"
#include "worker/base/slice.h"

namespace muster {
namespace {

int64_t BytesIn(const at::Tensor& values) { return static_cast<int64_t>(values.nbytes()); }

}  // namespace

BoundedCopy::BoundedCopy(std::span<const TensorPiece> pieces, int64_t max_bytes,
                         int64_t chunk_bytes)
    : max_bytes_(max_bytes) {
  for (size_t index = 0; index < pieces.size(); ++index) {
    const at::Tensor& values = pieces[index].values;
    for (const Range range : Pieces(values.numel(), chunk_bytes / values.element_size())) {
      chunks_.push_back({Slice(values, range), index, pieces[index].role != TensorRole::kFixed});
    }
  }
  CopyFromDevices(/*wait=*/false);
}

bool BoundedCopy::HasRoomFor(size_t index) const {
  return held_bytes_ + BytesIn(chunks_[index].values) <= max_bytes_;
}

void BoundedCopy::Copy(size_t index) {
  const at::Tensor source = chunks_[index].values;
  at::Tensor copy;
  {
    mutex_.unlock();
    const absl::Cleanup lock_again = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex_.lock(); };
    copy = AllocateZeros(source.numel(), source.scalar_type(), at::kCPU).copy_(source);
  }
  // Meanwhile, the writer may have begun to read the original.
  if (source.is_cpu() && index <= next_) return;
  chunks_[index].values = copy;
  chunks_[index].is_copy = true;
  held_bytes_ += BytesIn(copy);
  peak_bytes_ = std::max(peak_bytes_, held_bytes_);
  changed_.SignalAll();
}

void BoundedCopy::CopyFromDevices(bool wait) {
  const absl::MutexLock lock(mutex_);
  for (size_t index = next_; index < chunks_.size() && !closed_; ++index) {
    if (index < next_ || chunks_[index].values.is_cpu()) continue;
    while (held_bytes_ > 0 && !HasRoomFor(index)) {
      if (!wait || closed_) return;
      changed_.Wait(&mutex_);
    }
    Copy(index);
  }
}

void BoundedCopy::Detach() {
  CopyFromDevices(/*wait=*/true);
  const absl::MutexLock lock(mutex_);
  // The copy grows from the end towards the writer.
  size_t end = chunks_.size();
  while (end > next_ && !closed_) {
    const size_t last = end - 1;
    if (chunks_[last].is_copy || !chunks_[last].changes) {
      --end;
    } else if (last > next_ && HasRoomFor(last)) {
      Copy(last);
    } else {
      changed_.Wait(&mutex_);
    }
  }
}

absl::Status BoundedCopy::ReadNext(Append append) {
  const absl::MutexLock lock(mutex_);
  const size_t piece = next_piece_++;
  while (next_ < chunks_.size() && chunks_[next_].piece == piece) {
    Chunk& chunk = chunks_[next_];
    while (!closed_ && !chunk.values.is_cpu()) changed_.Wait(&mutex_);
    if (closed_) return absl::AbortedError("the checkpoint was given up");
    const std::string_view bytes(static_cast<const char*>(chunk.values.const_data_ptr()),
                                 chunk.values.nbytes());
    {
      mutex_.unlock();
      const absl::Cleanup lock_again = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex_.lock(); };
      MUSTER_RETURN_IF_ERROR(append(bytes));
    }
    if (chunk.is_copy) held_bytes_ -= std::ssize(bytes);
    chunk.values.reset();
    ++next_;
    changed_.SignalAll();
  }
  return absl::OkStatus();
}

void BoundedCopy::Close() {
  const absl::MutexLock lock(mutex_);
  closed_ = true;
  changed_.SignalAll();
}

int64_t BoundedCopy::peak_bytes() const {
  const absl::MutexLock lock(mutex_);
  return peak_bytes_;
}

}  // namespace muster
