#include <algorithm>

#include "common/base/status.h"
#include "worker/data/images/table_images.h"
#include "worker/data/row_places.h"
#include "worker/data/table/csv_layout.h"
#include "worker/data/table/csv_records.h"

namespace muster {

absl::Status ListImageCsv(const std::string& path, const ListingRequest& request, ImageList& list) {
  const v1::Data& data = request.data;
  const std::string label = data.label().empty() ? "label" : data.label();
  MUSTER_ASSIGN_OR_RETURN(
      const CsvLayout layout,
      FindCsvLayout(path, data.csv(), request.labelled ? label : data.images().column()));
  if (std::ranges::any_of(layout.header, IsImageName)) {
    return Invalid(LinePlace(path, layout.first_line), ": names an image where the header should ",
                   "be; add a header, or set data.csv.header to false");
  }
  MUSTER_ASSIGN_OR_RETURN(const ColumnNames names,
                          ColumnNames::Make(LinePlace(path, layout.first_line), layout.names));
  MUSTER_ASSIGN_OR_RETURN(CsvRecords records,
                          CsvRecords::Open(path, layout.delimiter, layout.first_line - 1));
  AddTableSource(path, list);
  const size_t first = list.images.size();
  std::optional<ImageColumns> columns;
  size_t row_width = 0;
  for (;;) {
    MUSTER_ASSIGN_OR_RETURN(const bool found, records.Next());
    if (!found) return ExamineImageFiles(first, list);
    const std::span<const std::string_view> cells = records.cells();
    if (std::ranges::equal(cells, layout.header)) continue;
    if (!columns) {
      row_width = cells.size();
      std::vector<bool> holds_images(cells.size());
      for (size_t at = 0; at < cells.size(); ++at) holds_images[at] = IsImageName(cells[at]);
      MUSTER_ASSIGN_OR_RETURN(columns, FindImageColumns(names, holds_images, request));
    }
    const auto fail = [&](const auto&... problem) {
      return Invalid(LinePlace(path, records.line()), ": ", problem...);
    };
    const auto past_header = cells.subspan(std::min(cells.size(), layout.names.size()));
    if (cells.size() != row_width || !std::ranges::all_of(past_header, &std::string_view::empty) ||
        cells.size() <= std::max(columns->image, columns->label.value_or(0))) {
      return fail("has ", cells.size(), " cells, unlike the lines before it; complete the row, or ",
                  "put quotes around values that hold the delimiter");
    }
    ListedImage image{.name = NameInCell(cells[columns->image])};
    if (image.name.empty()) return fail("names no image; fill it in, or delete the row");
    if (columns->label) {
      const std::string_view cell = cells[*columns->label];
      if (cell.empty()) return fail("the label is blank; fill it in, or delete the row");
      MUSTER_ASSIGN_OR_RETURN(image.label, list.AddLabel(cell));
    }
    MUSTER_RETURN_IF_ERROR(list.Add(std::move(image)));
  }
}

}  // namespace muster
