#include "worker/data/tokens/remote_stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/storage/in_parallel.h"

namespace muster {
namespace {

// Up to both limits, objects are copied, so that no step of a small job waits for a request. The
// choice shows in a job's identity, so it must not depend on a worker's settings.
constexpr size_t kMaxCopiedObjects = 32;
constexpr int64_t kMaxCopiedBytes = int64_t{256} << 20;
// A header of tokens and a mask fits in this, and so takes one request.
constexpr int64_t kUsualHeaderBytes = 512;
constexpr int64_t kMaxRemoteHeaderBytes = int64_t{16} << 20;

int64_t BytesPerValue(const TensorInfo& tensor) { return tensor.size_bytes / tensor.shape[0]; }

// The values are little-endian, as this machine's are.
uint64_t BitsAt(std::string_view bytes, int64_t index, int64_t width) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data() + index * width, width);
  return bits;
}

}  // namespace

absl::StatusOr<std::vector<std::optional<RemoteFile>>> OpenRemoteFiles(const DataRequest& request) {
  std::vector<std::optional<RemoteFile>> files(request.paths.size());
  if (request.streaming == Streaming::kNone) return files;
  const bool takes_all = request.streaming == Streaming::kAll;
  std::vector<size_t> chosen;
  for (size_t index = 0; index < request.paths.size(); ++index) {
    if (takes_all || IsObjectAddress(request.paths[index])) chosen.push_back(index);
  }
  std::vector<std::shared_ptr<const PinnedFile>> pinned(chosen.size());
  MUSTER_RETURN_IF_ERROR(InParallel(chosen.size(), [&](size_t index) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(pinned[index], PinnedFile::Pin(request.paths[chosen[index]]));
    return absl::OkStatus();
  }));
  int64_t bytes = 0;
  for (const auto& file : pinned) bytes += file->size();
  if (!takes_all && chosen.size() <= kMaxCopiedObjects && bytes <= kMaxCopiedBytes) return files;

  MUSTER_RETURN_IF_ERROR(InParallel(chosen.size(), [&](size_t index) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(auto open, pinned[index]->Open(kUsualHeaderBytes));
    MUSTER_ASSIGN_OR_RETURN(
        SafetensorsFile header,
        SafetensorsFile::From(pinned[index]->path(), std::move(open), kMaxRemoteHeaderBytes));
    files[chosen[index]] = {pinned[index], std::move(header)};
    return absl::OkStatus();
  }));
  return files;
}

bool IsWholeType(std::string_view dtype) {
  return dtype.starts_with('I') || dtype.starts_with('U') || dtype == "BOOL";
}

RemoteStream::RemoteStream(std::shared_ptr<const PinnedFile> file, TensorInfo tokens,
                           std::optional<TensorInfo> mask)
    : file_(std::move(file)), tokens_(std::move(tokens)), mask_(std::move(mask)) {}

void RemoteStream::AddRanges(int64_t first, int64_t count, std::vector<ByteRange>& ranges) const {
  const auto add = [&](const TensorInfo& tensor) {
    const int64_t width = BytesPerValue(tensor);
    ranges.push_back({file_, tensor.offset + first * width, count * width});
  };
  add(tokens_);
  if (mask_) add(*mask_);
}

absl::Status RemoteStream::DecodeTokens(std::string_view bytes, int64_t first,
                                        const ValueRule& rule, std::vector<double>& tokens) const {
  const int64_t width = BytesPerValue(tokens_);
  const bool is_signed = tokens_.dtype.starts_with('I');
  const uint64_t most = tokens_.dtype == "BOOL" ? 1 : UINT64_MAX;
  const int64_t unused_bits = 64 - 8 * width;
  tokens.resize(std::ssize(bytes) / width);
  for (int64_t index = 0; index < std::ssize(tokens); ++index) {
    const uint64_t bits = std::min(BitsAt(bytes, index, width), most);
    tokens[index] =
        is_signed ? static_cast<double>(static_cast<int64_t>(bits << unused_bits) >> unused_bits)
                  : static_cast<double>(bits);
  }
  const size_t bad = rule.FirstRefused(tokens, /*integral=*/true);
  if (bad == tokens.size()) return absl::OkStatus();
  return At(absl::StrCat(file_->path(), ": token ", first + bad, " (from 0)"),
            rule.Check(tokens[bad]));
}

bool RemoteStream::IsLabel(std::string_view bytes, int64_t index) const {
  const int64_t width = BytesPerValue(*mask_);
  // A floating zero may have a sign.
  const uint64_t sign = IsWholeType(mask_->dtype) ? 0 : uint64_t{1} << (8 * width - 1);
  return (BitsAt(bytes, index, width) & ~sign) != 0;
}

}  // namespace muster
