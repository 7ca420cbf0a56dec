#include "common/storage/object_reader.h"

#include <algorithm>
#include <cstring>

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include "common/storage/s3_client.h"

namespace muster {
namespace {

constexpr int64_t kFirstBlockBytes = 256 << 10;
constexpr int64_t kMaxBlockBytes = 16 << 20;

// The base class makes ReadAt of Seek and Read, under a lock.
class ObjectReader final : public arrow::io::RandomAccessFile {
 public:
  ObjectReader(std::shared_ptr<arrow::io::RandomAccessFile> object, int64_t size)
      : object_(std::move(object)), size_(size) {}

  arrow::Status Close() override { return object_->Close(); }
  bool closed() const override { return object_->closed(); }
  arrow::Result<int64_t> GetSize() override { return size_; }
  arrow::Result<int64_t> Tell() const override { return position_; }

  arrow::Status Seek(int64_t position) override {
    if (position < 0) return arrow::Status::Invalid("cannot read before the start");
    position_ = std::min(position, size_);
    return arrow::Status::OK();
  }

  arrow::Result<int64_t> Read(int64_t size, void* out) override {
    size = Available(size);
    for (int64_t done = 0; done < size;) {
      if (position_ < block_start_ || position_ >= block_start_ + block_->size()) {
        ARROW_RETURN_NOT_OK(Refill(size - done));
      }
      const int64_t skipped = position_ - block_start_;
      const int64_t count = std::min(size - done, block_->size() - skipped);
      std::memcpy(static_cast<char*>(out) + done, block_->data() + skipped, count);
      done += count;
      position_ += count;
    }
    return size;
  }

  // A copy, since callers count on a new buffer's alignment.
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t size) override {
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> bytes,
                          arrow::AllocateBuffer(Available(size)));
    ARROW_RETURN_NOT_OK(Read(size, bytes->mutable_data()));
    return bytes;
  }

 private:
  int64_t Available(int64_t size) const { return std::clamp<int64_t>(size, 0, size_ - position_); }

  arrow::Status Refill(int64_t wanted) {
    const bool goes_on = position_ == block_start_ + block_->size();
    const int64_t size = std::clamp(std::max(wanted, goes_on ? 2 * block_->size() : 0),
                                    kFirstBlockBytes, kMaxBlockBytes);
    ARROW_ASSIGN_OR_RAISE(block_, ExplainS3(object_->ReadAt(position_, size)));
    block_start_ = position_;
    if (block_->size() == Available(size)) return arrow::Status::OK();
    return arrow::Status::IOError("shrank while it was read");
  }

  std::shared_ptr<arrow::io::RandomAccessFile> object_;
  int64_t size_;
  int64_t position_ = 0;
  std::shared_ptr<arrow::Buffer> block_ = arrow::Buffer::FromString("");
  int64_t block_start_ = 0;
};

}  // namespace

std::shared_ptr<arrow::io::RandomAccessFile> ReadAhead(
    std::shared_ptr<arrow::io::RandomAccessFile> object, int64_t size) {
  return std::make_shared<ObjectReader>(std::move(object), size);
}

}  // namespace muster
