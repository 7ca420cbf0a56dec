#include "worker/data/table/encoded_rows.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <mutex>
#include <set>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <arrow/buffer.h>

namespace muster {
namespace {

// The order of a window takes 8 bytes for each row, which may be more than the row does.
constexpr int64_t kMaxBlockRows = 2048;

// What the two datasets share: where a row's fields are.
class EncodedRows : public Dataset {
 public:
  EncodedRows(std::vector<Field> fields, int64_t bytes) : fields_(std::move(fields)) {
    for (const Field& field : fields_) offsets_.push_back(offsets_.back() + EncodedBytes(field));
    rows_ = bytes / row_bytes();
  }

  int64_t rows() const override { return rows_; }
  const std::vector<Field>& fields() const override { return fields_; }

 protected:
  int64_t row_bytes() const { return offsets_.back(); }
  int64_t OffsetOf(size_t field) const { return offsets_[field]; }
  int64_t BytesIn(size_t field) const { return offsets_[field + 1] - offsets_[field]; }

 private:
  std::vector<Field> fields_;
  std::vector<int64_t> offsets_ = {0};
  int64_t rows_;
};

class BufferRows final : public EncodedRows {
 public:
  BufferRows(std::vector<Field> fields, std::shared_ptr<arrow::Buffer> bytes)
      : EncodedRows(std::move(fields), bytes->size()), bytes_(std::move(bytes)) {}

  void Gather(size_t field, std::span<const int64_t> rows, void* values) const override {
    if (rows.empty()) return;
    const uint8_t* const first = bytes_->data() + OffsetOf(field);
    const int64_t stride = row_bytes();
    const int64_t size = BytesIn(field);
    // So that the cache misses overlap.
    for (const int64_t row : rows) __builtin_prefetch(first + row * stride);
    auto* next = static_cast<uint8_t*>(values);
    for (const int64_t row : rows) next = std::copy_n(first + row * stride, size, next);
  }

 private:
  std::shared_ptr<arrow::Buffer> bytes_;
};

// Reads blocks rather than mapping them, so that the resident memory has a bound.
class BlockRows final : public EncodedRows {
 public:
  BlockRows(std::vector<Field> fields, TemporaryFile file, const TableBudget& budget)
      : EncodedRows(std::move(fields), file.size()),
        file_(std::move(file)),
        block_bits_(std::bit_width(static_cast<uint64_t>(
                        std::clamp<int64_t>(budget.block_bytes / row_bytes(), 1, kMaxBlockRows))) -
                    1),
        // A row that is larger than a block counts as several.
        slots_(DivideUp(budget.cached_blocks, DivideUp(row_bytes(), budget.block_bytes))) {}

  int64_t block_rows() const { return int64_t{1} << block_bits_; }

  void Gather(size_t field, std::span<const int64_t> rows, void* values) const override {
    const int64_t stride = row_bytes();
    const int64_t offset = OffsetOf(field);
    const int64_t size = BytesIn(field);
    auto* next = static_cast<uint8_t*>(values);
    // Rows are copied some time after they are found, so that the cache misses overlap.
    std::array<const uint8_t*, 64> found{};
    size_t count = 0;
    const auto copy_found = [&] {
      for (const uint8_t* from : std::span(found).first(std::exchange(count, 0))) {
        next = std::copy_n(from, size, next);
      }
    };
    const std::scoped_lock lock(mutex_);
    bool has_asked = false;
    for (const int64_t row : rows) {
      const auto entry = cached_.find(row >> block_bits_);
      const bool is_cached = entry != cached_.end();
      if (!is_cached && !std::exchange(has_asked, true)) AskForMissing(rows);
      // Reading a block may replace one that a row was found in.
      if (!is_cached || count == found.size()) copy_found();
      const uint8_t* block = is_cached ? entry->second : Read(row >> block_bits_);
      found[count] = block + (row & (block_rows() - 1)) * stride + offset;
      __builtin_prefetch(found[count++]);
    }
    copy_found();
  }

  absl::Status CheckUnchanged(std::span<const int64_t> /*rows*/) const override {
    const std::scoped_lock lock(mutex_);
    return status_;
  }

 private:
  struct Slot {
    int64_t block = -1;
    std::vector<uint8_t> bytes;
  };

  // A new window needs thousands of blocks at once, which a disk reads much faster side by side.
  void AskForMissing(std::span<const int64_t> rows) const {
    constexpr size_t kFewBlocks = 16;
    std::set<int64_t> missing;
    for (const int64_t row : rows) {
      if (!cached_.contains(row >> block_bits_)) missing.insert(row >> block_bits_);
    }
    if (missing.size() <= kFewBlocks) return;
    const int64_t block_bytes = block_rows() * row_bytes();
    for (const int64_t block : missing) file_.WillNeed(block * block_bytes, block_bytes);
  }

  // Replaces the block that was read first.
  const uint8_t* Read(int64_t block) const {
    Slot& slot = slots_[reads_++ % slots_.size()];
    cached_.erase(std::exchange(slot.block, block));
    const int64_t block_bytes = block_rows() * row_bytes();
    const int64_t offset = block * block_bytes;
    slot.bytes.resize(block_bytes);
    status_.Update(
        file_.ReadAt(offset, std::min(block_bytes, file_.size() - offset), slot.bytes.data()));
    return cached_[block] = slot.bytes.data();
  }

  TemporaryFile file_;
  int block_bits_;

  mutable std::mutex mutex_;
  mutable std::vector<Slot> slots_;
  mutable absl::flat_hash_map<int64_t, const uint8_t*> cached_;
  mutable size_t reads_ = 0;
  // Gather cannot fail, so the first error in reading waits here for CheckUnchanged.
  mutable absl::Status status_;
};

}  // namespace

int64_t EncodedBytes(const Field& field) {
  int64_t bytes = field.integer ? sizeof(int64_t) : sizeof(float);
  for (const int64_t size : field.shape) bytes *= size;
  return bytes;
}

int64_t EncodedBytes(std::span<const Field> fields) {
  int64_t bytes = 0;
  for (const Field& field : fields) bytes += EncodedBytes(field);
  return bytes;
}

std::unique_ptr<Dataset> RowsInBuffer(std::vector<Field> fields,
                                      std::shared_ptr<arrow::Buffer> bytes) {
  return std::make_unique<BufferRows>(std::move(fields), std::move(bytes));
}

void SetRowsInBlocks(std::vector<Field> fields, TemporaryFile file, const TableBudget& budget,
                     Encoded& encoded) {
  auto rows = std::make_unique<BlockRows>(std::move(fields), std::move(file), budget);
  encoded.block_rows = rows->block_rows();
  encoded.examples = std::move(rows);
}

}  // namespace muster
