#pragma once

#include <optional>
#include <span>

#include "worker/data/images/image_list.h"
#include "worker/data/table/column_names.h"

// What the readers of CSV and Parquet tables of images share.
namespace muster {

struct ImageColumns {
  size_t image = 0;
  std::optional<size_t> label;
};

// `holds_images` says for each column whether it looks like one of images.
absl::StatusOr<ImageColumns> FindImageColumns(const ColumnNames& names,
                                              const std::vector<bool>& holds_images,
                                              const ListingRequest& request);

// Starts a source whose paths are relative to the table's folder.
void AddTableSource(const std::string& path, ImageList& list);

// Returns the name for a cell with a path, which may have been written on Windows.
std::string NameInCell(std::string_view cell);

// Finds the sizes of those of the list's images, from `first` on, that are files of their own.
absl::Status ExamineImageFiles(size_t first, ImageList& list);

}  // namespace muster
