#include "worker/data/tokens/token_data.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include <absl/crc/crc32c.h>

#include "common/base/status.h"
#include "common/formats/safetensors.h"
#include "worker/base/range.h"
#include "worker/data/checksum.h"
#include "worker/data/tensors/unused_tensors.h"
#include "worker/data/tokens/token_dataset.h"

namespace muster {
namespace {

using stored::v1::Preprocessing;

// The DataFiles for safetensors files that each hold one stream of tokens.
class TokenFiles final : public DataFiles {
 public:
  explicit TokenFiles(TokenLayout layout) : streams_{.layout = std::move(layout)} {}

  // `pinned` is null for a mapped file. Otherwise only the header of `file` is used.
  absl::Status Append(const SafetensorsFile& file,
                      const std::shared_ptr<const PinnedFile>& pinned) {
    MUSTER_ASSIGN_OR_RETURN(const TensorInfo tokens, file.Find("tokens"));
    TokenStreams::File stream{
        .path = file.path(), .first_row = places_.rows(), .first_token = streams_.tokens.rows()};
    if (tokens.shape.size() != 1 || tokens.shape[0] == 1) {
      return Invalid(file.path(), ": tokens has the shape ", ShapeText(tokens.shape),
                     "; save one dimension of at least 2 tokens, or leave the file out");
    }
    if (!IsWholeType(tokens.dtype)) {
      return Invalid(file.path(), ": tokens has the type ", tokens.dtype,
                     "; save it as U16 or I32");
    }
    std::optional<TensorInfo> mask;
    if (const auto found = file.Find("mask"); found.ok()) mask = *found;
    if (mask && mask->shape != tokens.shape) {
      return Invalid(file.path(), ": mask has the shape ", ShapeText(mask->shape),
                     ", but tokens has ", ShapeText(tokens.shape), "; make them agree");
    }
    if (pinned != nullptr) {
      stream.remote.emplace(pinned, tokens, mask);
      has_remote_mask_ |= mask.has_value();
      MUSTER_ASSIGN_OR_RETURN(streams_.cache, RangeCache::Shared());
    } else {
      MUSTER_RETURN_IF_ERROR(streams_.tokens.Append(file, tokens));
      if (mask) {
        stream.first_mask = streams_.masks.rows();
        MUSTER_RETURN_IF_ERROR(streams_.masks.Append(file, *mask));
      }
    }
    stream.size = tokens.shape[0];
    if (!streams_.layout.ignored_label && stream.size > 0 && stream.size < streams_.layout.Span()) {
      return Invalid(file.path(), ": its ", stream.size,
                     " tokens do not fill a row, and the model ",
                     "would learn from the padding; join it to another file, or give the model ",
                     "labels and have its loss pass over -100");
    }
    // Every token but the first is a label.
    const int64_t labels = std::max<int64_t>(stream.size - 1, 0);
    const int64_t length = streams_.layout.length;
    places_.StartFile(file.path());
    places_.AddRows(DivideUp(labels, length));
    stream.end_row = places_.rows();
    has_ignored_labels_ |= labels % length != 0;
    streams_.files.push_back(stream);
    return absl::OkStatus();
  }

  // One pass checks and sums the mapped files, since they may not fit the page cache. A remote
  // file's mask is taken to be false somewhere, but not everywhere.
  absl::Status Scan(bool needs_labels) {
    // The sum is of int32, whatever the type of the files.
    std::vector<int32_t> narrow;
    MUSTER_RETURN_IF_ERROR(streams_.tokens.Scan(
        RowList(streams_.tokens.rows()), [&](int64_t start, std::span<const double> values) {
          const ValueRule& rule = streams_.layout.rule;
          const size_t bad = rule.FirstRefused(values, /*integral=*/true);
          if (bad < values.size()) {
            return At(PlaceOf(start + static_cast<int64_t>(bad)), rule.Check(values[bad]));
          }
          narrow.resize(values.size());
          std::ranges::transform(values, narrow.begin(), [](double token) {
            return static_cast<int32_t>(std::min(std::abs(token), 0x1p30));
          });
          crc_ = absl::ExtendCrc32c(crc_, BytesOf(narrow));
          return absl::OkStatus();
        }));
    int64_t masked = 0;
    std::vector<uint8_t> flags;
    MUSTER_RETURN_IF_ERROR(streams_.masks.Scan(
        RowList(streams_.masks.rows()), [&](int64_t /*start*/, std::span<const double> values) {
          flags.resize(values.size());
          std::ranges::transform(values, flags.begin(), [](double flag) { return flag != 0; });
          masked += std::ranges::count(flags, 0);
          crc_ = absl::ExtendCrc32c(crc_, BytesOf(flags));
          return absl::OkStatus();
        }));
    const bool masks = masked > 0 || has_remote_mask_;
    has_ignored_labels_ |= masks;
    if (!masks || !needs_labels) return absl::OkStatus();
    if (!streams_.layout.HasLabels()) {
      return Invalid(places_.first_path(),
                     ": has a mask, but the model takes no labels to apply it to; ",
                     "give the model an input named labels, or remove the mask");
    }
    if (!streams_.layout.ignored_label) {
      return Invalid(places_.first_path(), ": has a mask, but the model's loss ignores no label; ",
                     "have it pass over -100, or remove the mask");
    }
    if (masked < streams_.tokens.rows() || streams_.cache != nullptr) return absl::OkStatus();
    return Invalid(places_.first_path(),
                   ": mask is false everywhere; make it true for the tokens to learn");
  }

  const RowPlaces& places() const override { return places_; }

  absl::StatusOr<std::vector<Moments>> Measure(const RowList& /*rows*/) const override {
    return std::vector<Moments>();
  }

  absl::StatusOr<Preprocessing> Fit(const RowList& /*rows*/, std::span<const Moments> /*moments*/,
                                    Notices& notices) const override {
    const TokenLayout& layout = streams_.layout;
    if (layout.Has(TokenRole::kOwnTokens)) {
      notices.emplace_back(
          "the model shifts its labels itself, so it gets each row's own tokens as labels, and "
          "the first token of a row is not predicted");
    }
    Preprocessing result;
    result.set_sequence_length(static_cast<int32_t>(layout.length));
    return result;
  }

  absl::StatusOr<Encoded> Encode(const RowList& rows, const Preprocessing& /*preprocessing*/,
                                 Notices& /*notices*/) const override {
    return Encoded{.examples = MakeTokenDataset(streams_, rows),
                   .crc32c = Checksum(rows),
                   .has_ignored_labels = has_ignored_labels_ && streams_.layout.HasLabels() &&
                                         streams_.layout.ignored_label,
                   .labels_are_tokens = true};
  }

 private:
  // Of the streams and of how they are cut, which takes far fewer bytes than the rows have.
  uint32_t Checksum(const RowList& rows) const {
    absl::crc32c_t crc = crc_;
    const auto add = [&](int64_t number) {
      crc = absl::ExtendCrc32c(crc, {reinterpret_cast<const char*>(&number), sizeof(number)});
    };
    add(streams_.layout.length);
    for (const TokenStreams::File& file : streams_.files) {
      add(file.first_mask ? -file.size : file.size);
      if (file.remote) crc = absl::ExtendCrc32c(crc, file.remote->file().tag());
    }
    // Remote files may have billions of rows, and a list of all of them says nothing.
    if (streams_.cache != nullptr && rows.size() == places_.rows())
      return static_cast<uint32_t>(crc);
    for (int64_t i = 0; i < rows.size(); ++i) add(rows[i]);
    return static_cast<uint32_t>(crc);
  }

  std::string PlaceOf(int64_t token) const {
    const auto file =
        std::ranges::upper_bound(streams_.files, token, {}, &TokenStreams::File::first_token) - 1;
    return absl::StrCat(file->path, ": token ", token - file->first_token, " (from 0)");
  }

  TokenStreams streams_;
  RowPlaces places_;
  absl::crc32c_t crc_{0};
  bool has_ignored_labels_ = false;
  bool has_remote_mask_ = false;
};

}  // namespace

absl::StatusOr<bool> HoldsTokenStream(const DataRequest& request) {
  MUSTER_ASSIGN_OR_RETURN(const auto file, SafetensorsFile::Open(request.paths[0]));
  const absl::StatusOr<TensorInfo> tokens = file.Find("tokens");
  if (!tokens.ok() || tokens->shape.size() != 1) return false;
  // Such a model takes one token in a row.
  return std::ranges::none_of(request.needs->inputs, [](const InputNeed& input) {
    return input.name == "tokens" && input.shape.empty();
  });
}

absl::StatusOr<std::unique_ptr<DataFiles>> MapTokens(const DataRequest& request, Notices& notices) {
  const std::string& first = request.paths[0];
  if (request.spec->data().standardize()) {
    return Invalid("data.standardize: is not for tokens, which ", first, " holds; remove it");
  }
  absl::StatusOr<TokenLayout> layout = LayOutTokens(request);
  if (!layout.ok()) return Invalid(first, ": is a token stream, but ", layout.status().message());
  auto files = std::make_unique<TokenFiles>(*std::move(layout));
  MUSTER_ASSIGN_OR_RETURN(const auto remotes, OpenRemoteFiles(request));
  for (size_t index = 0; index < remotes.size(); ++index) {
    const std::optional<RemoteFile>& remote = remotes[index];
    MUSTER_ASSIGN_OR_RETURN(const SafetensorsFile file,
                            remote ? remote->header : SafetensorsFile::Map(request.paths[index]));
    MUSTER_RETURN_IF_ERROR(files->Append(file, remote ? remote->pinned : nullptr));
    if (index == 0) NoteUnusedTensors(file, {"tokens", "mask"}, notices);
  }
  MUSTER_RETURN_IF_ERROR(files->Scan(request.labelled || request.spec->loss() == v1::MODEL));
  return files;
}

}  // namespace muster
