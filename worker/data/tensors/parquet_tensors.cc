#include "worker/data/tensors/parquet_tensors.h"

#include <algorithm>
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
#include "worker/data/file_format.h"
#include "worker/data/parquet_reader.h"

namespace muster {
namespace {

// A small file can stand for any number of equal values.
constexpr double kMaxCopyBytes = 1LL << 40;

struct Source {
  int column;
  std::shared_ptr<arrow::DataType> type;
  TensorInfo tensor;
};

absl::StatusOr<Source> FindSource(const ParquetReader& reader, const std::string& path,
                                  const std::string& name) {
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
  MUSTER_ASSIGN_OR_RETURN(source.tensor.shape, reader.RowShape(column));
  source.tensor.shape.insert(source.tensor.shape.begin(), reader.rows());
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
  return reader.ScanValues(source.column, std::span(source.tensor.shape).subspan(1), copy);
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
    for (const InputNeed& input : request.needs->inputs) {
      MUSTER_ASSIGN_OR_RETURN(sources.emplace_back(), FindSource(reader, path, input.name));
    }
    if (const std::string& label = request.spec->data().label(); request.labelled) {
      MUSTER_ASSIGN_OR_RETURN(
          sources.emplace_back(),
          At("data.label", FindSource(reader, path, label.empty() ? "y" : label)));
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
  std::vector<TensorInfo> tensors(sources.size());
  std::ranges::transform(sources, tensors.begin(), &Source::tensor);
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
