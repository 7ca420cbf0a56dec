#include <map>

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/storage/arrow_status.h"
#include "worker/data/images/image_list.h"
#include "worker/data/images/tar.h"
#include "worker/data/table/cell.h"

namespace muster {
namespace {

constexpr int64_t kMaxLabelFileBytes = 1 << 20;
// An object store's request takes as long as this many bytes do.
constexpr int64_t kLeastRequestBytes = 4 << 20;

// The files of an archive whose names agree up to their first dot.
struct Sample {
  std::string key;
  std::optional<TarMember> image;
  std::string label;
  // The label is from a file of its own, and not from a field of JSON.
  bool has_label_file = false;
};

bool IsInHiddenFolder(std::string_view name) {
  const std::vector<std::string_view> parts = absl::StrSplit(name, '/');
  return std::ranges::any_of(parts,
                             [](std::string_view it) { return it != "." && IsHiddenName(it); });
}

std::string LabelInJson(const std::string& text, const std::string& key) {
  const auto record = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!record.is_object() || !record.contains(key)) return "";
  const nlohmann::json& label = record[key];
  if (label.is_string()) return label;
  return label.is_number() || label.is_boolean() ? label.dump() : "";
}

// Collects the samples of one archive, in the order of their first files.
class SampleReader {
 public:
  SampleReader(const ListingRequest& request, ReadBytes read) : request_(request), read_(read) {}

  absl::Status Take(const TarMember& member) {
    const size_t dot = member.name.find('.', member.name.rfind('/') + 1);
    if (dot == std::string::npos || IsInHiddenFolder(member.name)) return absl::OkStatus();
    const std::string ending = absl::AsciiStrToLower(member.name.substr(dot + 1));
    const std::string& column = request_.data.images().column();
    const std::string& label = request_.data.label();
    const bool is_image =
        column.empty() ? IsImageName(member.name) : absl::EqualsIgnoreCase(ending, column);
    const bool is_label = absl::EqualsIgnoreCase(ending, label.empty() ? "cls" : label);
    if (!is_image && !(request_.labelled && (is_label || ending == "json")))
      return absl::OkStatus();
    if (member.is_link) return Invalid(member.name, " is a link; archive the file itself");

    const auto [entry, is_new] = indexes_.try_emplace(member.name.substr(0, dot), samples_.size());
    Sample& sample = is_new ? samples_.emplace_back(entry->first) : samples_[entry->second];
    if (is_image) {
      const std::optional<TarMember> other = std::exchange(sample.image, member);
      if (!other) return absl::OkStatus();
      return Invalid(other->name, " and ", member.name, " are one sample, since their names ",
                     "agree up to the first dot; rename them, or put the ending of the one to ",
                     "train on in data.images.column");
    }
    if (member.size > kMaxLabelFileBytes || sample.has_label_file) return absl::OkStatus();
    MUSTER_ASSIGN_OR_RETURN(const std::string text, read_(member.offset, member.size));
    sample.label = is_label ? text : LabelInJson(text, label.empty() ? "label" : label);
    sample.has_label_file = is_label;
    return absl::OkStatus();
  }

  const std::vector<Sample>& samples() const { return samples_; }

 private:
  const ListingRequest& request_;
  ReadBytes read_;
  std::vector<Sample> samples_;
  std::map<std::string, size_t> indexes_;
};

}  // namespace

absl::Status ListImageTar(const std::string& path, const ListingRequest& request, ImageList& list) {
  MUSTER_ASSIGN_OR_RETURN(const auto pinned, PinnedFile::Pin(path));
  MUSTER_ASSIGN_OR_RETURN(const auto file, pinned->Open(kLeastRequestBytes));
  const auto read = [&](int64_t offset, int64_t size) -> absl::StatusOr<std::string> {
    MUSTER_ASSIGN_OR_RETURN(const auto bytes, FromArrow(file->ReadAt(offset, size)));
    if (bytes->size() != size) return Refused("was changed while it was read");
    return bytes->ToString();
  };
  SampleReader reader(request, read);
  MUSTER_RETURN_IF_ERROR(At(
      path, VisitTar(pinned->size(), read, [&](const TarMember& it) { return reader.Take(it); })));

  list.sources.push_back({.path = path, .contents = pinned});
  for (const auto& [key, image, label, has_label_file] : reader.samples()) {
    if (!image) {
      // It counts as a damaged image. A file without a label may describe the archive.
      if (!label.empty()) MUSTER_RETURN_IF_ERROR(list.Add({.name = key + "'s image", .offset = 0}));
      continue;
    }
    MUSTER_ASSIGN_OR_RETURN(const int32_t index,
                            list.AddLabel(TrimCell(absl::StripAsciiWhitespace(label))));
    if (request.labelled && index == ListedImage::kNoLabel) {
      return Invalid(path, ": ", image->name, ": has no label; put one in a .cls file of the same ",
                     "name, or name another ending or a field of its .json file in data.label; ",
                     "unpack an archive of class folders");
    }
    MUSTER_RETURN_IF_ERROR(list.Add(
        {.name = image->name, .label = index, .offset = image->offset, .size = image->size}));
  }
  return absl::OkStatus();
}

}  // namespace muster
