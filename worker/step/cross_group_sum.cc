#include "worker/step/cross_group_sum.h"

#include <algorithm>
#include <map>

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include "common/base/status.h"
#include "common/protocol/wire_format.h"
#include "worker/base/slice.h"

namespace muster {

// Turns ranges of a shard into the bytes that travel, and back.
class CrossGroupSum::Codec {
 public:
  int64_t BytesOf(Range range) const {
    return remainder.defined() ? wire::EncodedBytes(format, range.size())
                               : range.size() * static_cast<int64_t>(at::elementSize(type));
  }

  at::Tensor Space(int64_t bytes) const { return values.new_empty({bytes}, at::kByte); }

  at::Tensor Encode(Range range) const {
    if (!remainder.defined()) return Slice(values, range).to(type).view(at::kByte);
    at::Tensor bytes = Space(BytesOf(range));
    wire::EncodeAndClear(format, Floats(values, range), static_cast<char*>(bytes.data_ptr()),
                         Floats(remainder, range));
    return bytes;
  }

  // With `replace`, the range must have been encoded.
  void Decode(const at::Tensor& bytes, Range range, bool replace) const {
    if (remainder.defined()) {
      wire::AddDecoded(format, static_cast<const char*>(bytes.const_data_ptr()), 1,
                       Floats(values, range));
    } else if (!replace) {
      Slice(values, range).add_(bytes.view(type));
    } else if (const at::Tensor own = Slice(values, range);
               own.const_data_ptr() != bytes.const_data_ptr()) {
      own.copy_(bytes.view(type));
    }
  }

  at::Tensor values;
  at::ScalarType type = at::kFloat;
  // The format counts if there is a remainder.
  v1::NumberFormat format = v1::FLOAT32;
  at::Tensor remainder;

 private:
  static std::span<float> Floats(const at::Tensor& flat, Range range) {
    return {flat.mutable_data_ptr<float>() + range.begin, static_cast<size_t>(range.size())};
  }
};

CrossGroupSum::CrossGroupSum(Collective* all, std::span<const Range> groups,
                             const ShardLayout& layout)
    : all_(*all) {
  std::map<int64_t, ShardLayout> layouts;
  int shard = 0;
  for (const Range group : groups) {
    layouts.try_emplace(group.size(), &layout.flat(), static_cast<int>(group.size()));
    if (all->rank() >= group.begin) shard = static_cast<int>(all->rank() - group.begin);
  }
  for (int layer = 0; layer < layout.layers(); ++layer) {
    for (Range left = layout.Owned(layer, shard); left.size() > 0;
         left.begin = stretches_.back().flat.end) {
      Stretch& stretch = stretches_.emplace_back(left, layout.Locate(layer, shard, left).begin);
      for (const Range group : groups) {
        const ShardLayout& theirs = layouts.at(group.size());
        const int owner = theirs.OwnerOf(layer, left.begin);
        stretch.holders.push_back(static_cast<int>(group.begin) + owner);
        stretch.flat.end = std::min(stretch.flat.end, theirs.Owned(layer, owner).end);
      }
    }
  }
}

absl::Status CrossGroupSum::Sum(const at::Tensor& values, Range range, at::ScalarType type) {
  return Run(range, {.values = values, .type = type});
}

absl::Status CrossGroupSum::SumRounded(const at::Tensor& values, Range range,
                                       v1::NumberFormat format, const at::Tensor& remainder) {
  return Run(range, {.values = values, .format = format, .remainder = remainder});
}

absl::Status CrossGroupSum::Run(Range range, const Codec& codec) {
  // For each peer, in the order of the flat layout: the parts that it adds up, and those that this
  // device does and that the peer has too. All go in one message each way.
  using Parts = std::map<int, std::vector<Range>>;
  Parts theirs;
  Parts ours;
  std::vector<Range> all_ours;
  for (const auto& [flat, place, holders] : stretches_) {
    const Range common = Overlap(flat, range);
    for (int group = 0; group < std::ssize(holders) && holders.size() > 1; ++group) {
      const Range share = Share(common.size(), group, std::ssize(holders), wire::kBlockValues);
      const int64_t start = place + common.begin - flat.begin;
      const Range part{start + share.begin, start + share.end};
      if (part.size() == 0) continue;
      if (holders[group] != all_.rank()) {
        theirs[holders[group]].push_back(part);
        continue;
      }
      all_ours.push_back(part);
      for (const int peer : holders) {
        if (peer != all_.rank()) ours[peer].push_back(part);
      }
    }
  }

  const auto trade = [&](const Parts& sent, const auto& encode, const Parts& received,
                         bool replace) {
    std::vector<Transfer> sends;
    for (const auto& [peer, parts] : sent) {
      std::vector<at::Tensor> bytes(parts.size());
      std::ranges::transform(parts, bytes.begin(), encode);
      sends.push_back({peer, bytes.size() == 1 ? bytes.front() : at::cat(bytes)});
      bytes_sent_ += sends.back().values.numel();
    }
    std::vector<Transfer> receives;
    for (const auto& [peer, parts] : received) {
      int64_t bytes = 0;
      for (const Range part : parts) bytes += codec.BytesOf(part);
      receives.push_back({peer, codec.Space(bytes)});
    }
    MUSTER_RETURN_IF_ERROR(all_.Exchange(sends, receives));
    for (const auto& [peer, bytes] : receives) {
      int64_t end = 0;
      for (const Range part : received.at(peer)) {
        const int64_t begin = std::exchange(end, end + codec.BytesOf(part));
        codec.Decode(Slice(bytes, {begin, end}), part, replace);
      }
    }
    return absl::OkStatus();
  };
  MUSTER_RETURN_IF_ERROR(
      trade(theirs, [&](Range part) { return codec.Encode(part); }, ours, /*replace=*/false));
  // A sum is rounded once, and its own device takes it as the others will.
  std::map<int64_t, at::Tensor> sums;
  for (const Range part : all_ours)
    codec.Decode(sums[part.begin] = codec.Encode(part), part, /*replace=*/true);
  return trade(ours, [&](Range part) { return sums.at(part.begin); }, theirs, /*replace=*/true);
}

}  // namespace muster
