#include "worker/data/tokens/token_dataset.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <utility>

#include "common/base/status.h"
#include "worker/data/remote_rows.h"

namespace muster {
namespace {

class TokenDataset final : public Dataset, public RemoteRows {
 public:
  TokenDataset(TokenStreams streams, RowList rows)
      : streams_(std::move(streams)), rows_(std::move(rows)) {}

  int64_t rows() const override { return rows_.size(); }
  const std::vector<Field>& fields() const override { return streams_.layout.fields; }

  void Gather(size_t field, std::span<const int64_t> rows, void* values) const override {
    const TokenRole role = streams_.layout.roles[field];
    const absl::Status status = fields()[field].integer
                                    ? Fill(role, rows, static_cast<int64_t*>(values))
                                    : Fill(role, rows, static_cast<float*>(values));
    if (status.ok()) return;
    const std::scoped_lock lock(mutex_);
    failure_.Update(status);
  }

  // A mask is in the file of its tokens.
  absl::Status CheckUnchanged(std::span<const int64_t> rows) const override {
    MUSTER_RETURN_IF_ERROR(failure());
    std::vector<int64_t> tokens;
    for (const int64_t index : rows) {
      const TokenStreams::File& file = *Locate(index).file;
      if (!file.remote) tokens.push_back(file.first_token);
    }
    if (tokens.empty() && !rows.empty()) return absl::OkStatus();
    return streams_.tokens.CheckUnchanged(tokens);
  }

  const RemoteRows* remote() const override { return streams_.cache != nullptr ? this : nullptr; }

  void Prefetch(std::span<const int64_t> rows) const override {
    streams_.cache->Prefetch(RangesOf(rows));
  }

  void WaitWith(Patience patience) const override {
    patience_ = std::move(patience);
    const std::scoped_lock lock(mutex_);
    if (absl::IsUnavailable(failure_)) failure_ = absl::OkStatus();
  }

 private:
  // The tokens that all fields of one row read.
  struct Stretch {
    const TokenStreams::File* file;
    int64_t start;
    int64_t count;
  };
  using Fetched = std::vector<RangeCache::Bytes>;

  absl::Status failure() const {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

  Stretch Locate(int64_t index) const {
    const int64_t row = rows_[index];
    const TokenLayout& layout = streams_.layout;
    const TokenStreams::File& file =
        *std::ranges::upper_bound(streams_.files, row, {}, &TokenStreams::File::end_row);
    int64_t start = (row - file.first_row) * layout.length;
    // Where padding would be learnt, the last row starts earlier instead.
    if (!layout.ignored_label) start = std::min(start, file.size - layout.Span());
    return {&file, start, std::min(layout.Span(), file.size - start)};
  }

  std::vector<ByteRange> RangesOf(std::span<const int64_t> rows) const {
    std::vector<ByteRange> ranges;
    for (const int64_t index : rows) {
      const auto [file, start, count] = Locate(index);
      if (file->remote) file->remote->AddRanges(start, count, ranges);
    }
    return ranges;
  }

  template <typename Value>
  absl::Status Fill(TokenRole role, std::span<const int64_t> rows, Value* values) const {
    const int64_t length = streams_.layout.length;
    const bool is_label = role == TokenRole::kNextTokens || role == TokenRole::kOwnTokens;
    const bool reads = role == TokenRole::kTokens || is_label;
    const int64_t shift = role == TokenRole::kNextTokens ? 1 : 0;
    std::fill_n(values, length * std::ssize(rows), is_label ? Ignored<Value>() : 0);
    Fetched fetched;
    if (reads && streams_.cache != nullptr) {
      // The batch is lost already, and another field should not wait for the store again.
      MUSTER_RETURN_IF_ERROR(failure());
      MUSTER_ASSIGN_OR_RETURN(fetched, streams_.cache->Read(RangesOf(rows), patience_));
    }
    auto next = fetched.cbegin();
    for (const int64_t index : rows) {
      const Stretch stretch = Locate(index);
      const std::span<Value> present(values, std::min(length, stretch.count - shift));
      if (role == TokenRole::kAttentionMask) std::ranges::fill(present, 1);
      if (role == TokenRole::kPositions) std::iota(values, values + length, 0);
      if (reads && stretch.file->remote) {
        MUSTER_RETURN_IF_ERROR(CopyFetched(stretch, shift, is_label, next, present));
      } else if (reads) {
        CopyMapped(*stretch.file, stretch.start + shift, is_label, present);
      }
      values += length;
    }
    return absl::OkStatus();
  }

  template <typename Value>
  void CopyMapped(const TokenStreams::File& file, int64_t start, bool is_label,
                  std::span<Value> values) const {
    streams_.tokens.Read(file.first_token + start, values);
    if (!is_label || !file.first_mask) return;
    std::vector<float> mask(values.size());
    streams_.masks.Read(*file.first_mask + start, std::span(mask));
    for (size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] == 0) values[i] = Ignored<Value>();
    }
  }

  // Moves `next` past the stretch's ranges.
  template <typename Value>
  absl::Status CopyFetched(const Stretch& stretch, int64_t shift, bool is_label,
                           Fetched::const_iterator& next, std::span<Value> values) const {
    const RemoteStream& stream = *stretch.file->remote;
    std::vector<double> tokens;
    MUSTER_RETURN_IF_ERROR(
        stream.DecodeTokens(**next++, stretch.start, streams_.layout.rule, tokens));
    const std::string* mask = stream.has_mask() ? (next++)->get() : nullptr;
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const bool is_masked = is_label && mask != nullptr && !stream.IsLabel(*mask, shift + i);
      values[i] = is_masked ? Ignored<Value>() : static_cast<Value>(tokens[shift + i]);
    }
    return absl::OkStatus();
  }

  template <typename Value>
  Value Ignored() const {
    return static_cast<Value>(streams_.layout.ignored_label.value_or(0));
  }

  TokenStreams streams_;
  RowList rows_;
  mutable Patience patience_;
  mutable std::mutex mutex_;
  // Gather cannot fail, so the first error in reading a remote row waits here for CheckUnchanged.
  mutable absl::Status failure_;
};

}  // namespace

std::unique_ptr<Dataset> MakeTokenDataset(TokenStreams streams, RowList rows) {
  return std::make_unique<TokenDataset>(std::move(streams), std::move(rows));
}

}  // namespace muster
