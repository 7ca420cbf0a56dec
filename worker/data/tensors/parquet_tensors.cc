#include "worker/data/tensors/parquet_tensors.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include <absl/strings/str_join.h>
#include <arrow/array/array_base.h>
#include <arrow/buffer.h>
#include <arrow/compute/cast.h>
#include <arrow/io/interfaces.h>

#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "common/storage/arrow_status.h"
#include "common/storage/files.h"
#include "common/storage/scratch_file.h"
#include "worker/data/checksum.h"
#include "worker/data/file_format.h"
#include "worker/data/parquet_reader.h"
#include "worker/data/tensors/input_tensors.h"

namespace muster {
namespace {

// A small file can stand for any number of equal values.
constexpr double kMaxCopyBytes = 1LL << 40;

struct Source {
  int column;
  std::shared_ptr<arrow::DataType> type;
  TensorInfo tensor;
  // As ScanValues takes it.
  std::vector<int64_t> row_shape;
  // Empty unless they differ.
  std::vector<int64_t> lengths;
};

absl::StatusOr<Source> FindSource(const ParquetReader& reader, const std::string& path,
                                  const std::string& name, bool length_may_vary) {
  const int column = reader.schema().GetFieldIndex(name);
  if (column < 0) return Invalid(path, ": has no column ", Quoted(name));
  const arrow::DataType& items = ItemType(*reader.schema().field(column)->type());
  if (!HoldsNumbers(items)) {
    return Invalid(reader.PlaceOf(column), ": holds ", items.ToString(), "; convert it to numbers");
  }
  Source source{column, arrow::float32(), {.name = name, .dtype = "F32"}};
  if (items.id() == arrow::Type::BOOL || items.id() == arrow::Type::UINT8) {
    source = {column, arrow::uint8(), {.name = name, .dtype = "U8"}};
  } else if (arrow::is_integer(items.id())) {
    source = {column, arrow::int64(), {.name = name, .dtype = "I64"}};
  }
  MUSTER_ASSIGN_OR_RETURN(source.row_shape, reader.RowShape(column));
  if (length_may_vary && !source.row_shape.empty()) {
    MUSTER_ASSIGN_OR_RETURN(source.lengths, reader.RowLengths(column));
    if (std::ranges::count(source.lengths, source.row_shape[0]) == reader.rows()) {
      source.lengths.clear();
    }
  }
  source.tensor.shape = source.row_shape;
  if (source.lengths.empty()) {
    source.tensor.shape.insert(source.tensor.shape.begin(), reader.rows());
  } else {
    source.tensor.shape[0] = std::reduce(source.lengths.begin(), source.lengths.end());
    source.row_shape[0] = 0;
  }
  double bytes = source.type->byte_width();
  for (const int64_t size : source.tensor.shape) bytes *= static_cast<double>(size);
  if (bytes > kMaxCopyBytes) return Invalid(reader.PlaceOf(column), ": is past the limit of 1 TiB");
  source.tensor.size_bytes = static_cast<int64_t>(bytes);
  return source;
}

absl::Status Copy(const ParquetReader& reader, const Source& source, Append append) {
  const std::string place = reader.PlaceOf(source.column);
  const auto copy = [&](const arrow::Array& values) -> absl::Status {
    if (values.null_count() > 0) return Invalid(place, ": has nulls; fill them in");
    MUSTER_ASSIGN_OR_RETURN(const auto cast,
                            At(place, FromArrow(arrow::compute::Cast(values, source.type))));
    const int64_t width = source.type->byte_width();
    return append(std::string_view(*cast->data()->buffers[1])
                      .substr(cast->offset() * width, cast->length() * width));
  };
  MUSTER_RETURN_IF_ERROR(reader.ScanValues(source.column, source.row_shape, copy));
  return append(BytesOf(source.lengths));
}

}  // namespace

absl::StatusOr<bool> HoldsInputColumns(const DataRequest& request) {
  for (const std::string& path : request.paths) {
    if (request.needs == nullptr || FormatOf(path) != FileFormat::kParquet) break;
    MUSTER_ASSIGN_OR_RETURN(const ParquetReader reader, ParquetReader::Open(path));
    if (reader.rows() == 0) continue;
    bool has_lists = false;
    for (const InputNeed& input : request.needs->inputs) {
      const auto field = reader.schema().GetFieldByName(input.name);
      if (field == nullptr && FollowsFromLengths(input)) continue;
      if (field == nullptr) return false;
      has_lists |= arrow::is_nested(field->type()->id());
    }
    return has_lists;
  }
  return false;
}

absl::StatusOr<SafetensorsFile> CopyInputColumns(const std::string& path,
                                                 const DataRequest& request, Notices& notices) {
  MUSTER_ASSIGN_OR_RETURN(const ParquetReader reader, ParquetReader::Open(path));
  std::vector<Source> sources;
  if (reader.rows() > 0) {
    const ModelNeeds& needs = *request.needs;
    for (size_t field = 0; field < needs.inputs.size(); ++field) {
      const InputNeed& input = needs.inputs[field];
      if (FollowsFromLengths(input) && reader.schema().GetFieldIndex(input.name) < 0) continue;
      MUSTER_ASSIGN_OR_RETURN(sources.emplace_back(),
                              FindSource(reader, path, input.name, LengthMayVary(needs, field)));
    }
    if (const std::string& label = request.spec->data().label(); request.labelled) {
      MUSTER_ASSIGN_OR_RETURN(
          sources.emplace_back(),
          At("data.label", FindSource(reader, path, label.empty() ? "y" : label,
                                      LengthMayVary(needs, needs.inputs.size()))));
      sources.back().tensor.name = "y";
    }
    std::vector<std::string> others = reader.schema().field_names();
    for (const Source& source : sources) others[source.column].clear();
    std::erase(others, "");
    if (!others.empty()) {
      notices.push_back(absl::StrCat(path, ": left out the columns ", absl::StrJoin(others, ", "),
                                     ", which the model does not take"));
    }
  }
  std::vector<TensorInfo> tensors;
  for (const Source& source : sources) {
    tensors.push_back(source.tensor);
    if (source.lengths.empty()) continue;
    tensors.push_back({.name = absl::StrCat(source.tensor.name, kLengthsSuffix),
                       .dtype = "I64",
                       .shape = {reader.rows()},
                       .size_bytes = std::ssize(BytesOf(source.lengths))});
  }
  MUSTER_ASSIGN_OR_RETURN(auto file, MapScratchFile([&](Append append) {
                            absl::Status status = append(SafetensorsHeader(tensors, {}));
                            for (const Source& source : sources) {
                              if (status.ok()) status = Copy(reader, source, append);
                            }
                            return status;
                          }));
  return SafetensorsFile::From(path, std::move(file));
}

}  // namespace muster
