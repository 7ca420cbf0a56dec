#include "worker/workload/site.h"

#include <algorithm>

#include <absl/crc/crc32c.h>
#include <absl/log/absl_log.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/storage/roots.h"
#include "worker/data/loader/site_moments.h"

namespace muster {

absl::StatusOr<JobData> LoadOwnRows(const Site& site, const v1::JobSpec& spec,
                                    const ModelNeeds* needs, std::span<const Moments> pooled) {
  const v1::Data::Private& held = spec.data().private_();
  const SiteFiles files{
      .train = site.files.at(held.name()),
      .validation = held.validation().empty() ? "" : site.files.at(held.validation())};
  // Only here, so that no job can name them as ordinary data.
  const RootGrant train(files.train, FileAccess::kRead);
  const RootGrant validation(files.validation.empty() ? files.train : files.validation,
                             FileAccess::kRead);
  absl::StatusOr<JobData> data = LoadSiteData(spec, needs, files, pooled);
  if (!data.ok()) {
    ABSL_LOG(WARNING) << "job " << spec.name() << ": " << Printable(data.status().message());
    return Refused("data.private: site ", site.name,
                   " cannot use its data for this job; its own log says why");
  }
  for (const std::string& notice : std::exchange(data->notices, {})) {
    if (!pooled.empty() || data->moments.empty()) ABSL_LOG(INFO) << Printable(notice);
  }
  if (data->validation != nullptr && data->validation->rows() < kLeastValuesShared) {
    data->validation = nullptr;
    data->notices.push_back(absl::StrCat("site ", site.name, " has fewer than ", kLeastValuesShared,
                                         " validation rows, and keeps their loss to itself"));
  }
  data->rows_per_file.assign(held.sites_size(), 0);
  data->rows_per_file[std::ranges::find(held.sites(), site.name) - held.sites().begin()] =
      data->train->rows();
  return data;
}

std::string DescribeColumns(const JobData& data) {
  constexpr size_t kMaxShown = 200;
  std::vector<std::string> parts;
  for (const stored::v1::Feature& feature : data.preprocessing.features()) {
    parts.push_back(absl::AsciiStrToLower(feature.column()));
    const auto& categories = feature.categorical().categories();
    if (!categories.empty()) absl::StrAppend(&parts.back(), "=", absl::StrJoin(categories, "|"));
  }
  for (const Field& field : data.train->fields()) {
    parts.push_back(absl::StrCat("[", absl::StrJoin(field.shape, ","), "]"));
  }
  std::ranges::copy(data.preprocessing.label().classes(), std::back_inserter(parts));
  const std::string all = absl::StrJoin(parts, ", ");
  return absl::StrFormat("private rows of %s%s (%d scaled; checksum %08x)",
                         Printable(all.substr(0, kMaxShown)), all.size() > kMaxShown ? "..." : "",
                         data.moments.size(), static_cast<uint32_t>(absl::ComputeCrc32c(all)));
}

}  // namespace muster
