#include <unistd.h>

#include <arrow/array.h>
#include <arrow/io/file.h>
#include <arrow/type.h>
#include <arrow/util/key_value_metadata.h>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "common/base/status.h"
#include "common/storage/scratch_file.h"
#include "worker/data/images/table_images.h"
#include "worker/data/parquet_reader.h"
#include "worker/data/table/cell.h"

namespace muster {
namespace {

constexpr int64_t kImagesAtOnce = 16;

bool IsBinary(const arrow::DataType& type) {
  return type.id() == arrow::Type::BINARY || type.id() == arrow::Type::LARGE_BINARY;
}

// Hugging Face's Image: the file's `bytes`, or else its `path`.
bool IsImageStruct(const arrow::DataType& type) {
  if (type.id() != arrow::Type::STRUCT) return false;
  const auto bytes = static_cast<const arrow::StructType&>(type).GetFieldByName("bytes");
  return bytes != nullptr && IsBinary(*bytes->type());
}

// Empty for a null, and for an array of another type than text or bytes.
std::string_view BytesAt(const arrow::Array* values, int64_t row) {
  if (values == nullptr || values->IsNull(row)) return {};
  if (arrow::is_binary_like(values->type_id())) {
    return static_cast<const arrow::BinaryArray*>(values)->GetView(row);
  }
  if (!arrow::is_large_binary_like(values->type_id())) return {};
  return static_cast<const arrow::LargeBinaryArray*>(values)->GetView(row);
}

absl::StatusOr<bool> LooksLikeImages(const ParquetReader& reader, int column) {
  const arrow::DataType& type = *reader.schema().field(column)->type();
  bool found = IsImageStruct(type) || IsBinary(type);
  if (found || !(arrow::is_base_binary_like(type.id()) || type.id() == arrow::Type::DICTIONARY)) {
    return found;
  }
  MUSTER_RETURN_IF_ERROR(reader.Scan(column, 1, 1, [&](const arrow::Array& row) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const auto text, reader.AsText(column, row));
    found = IsImageName(TrimCell(BytesAt(text.get(), 0)));
    return absl::OkStatus();
  }));
  return found;
}

// The names of Hugging Face's ClassLabel, whose cells hold their numbers.
std::vector<std::string> StatedClasses(const arrow::Schema& schema, int column) try {
  if (schema.metadata() == nullptr) return {};
  const auto about = nlohmann::json::parse(schema.metadata()->Get("huggingface").ValueOr(""));
  return about.at("info").at("features").at(schema.field(column)->name()).at("names");
} catch (const nlohmann::json::exception&) {
  return {};
}

// Reads a copy without touching its map, so that no pages count as the worker's.
class CopiedImages final : public RangeSource {
 public:
  explicit CopiedImages(Store::File file) : file_(std::move(file)) {}

  absl::StatusOr<std::string> Read(int64_t offset, int64_t size) const override {
    std::string bytes(size, '\0');
    const int descriptor = static_cast<arrow::io::MemoryMappedFile&>(*file_).file_descriptor();
    if (pread(descriptor, bytes.data(), size, offset) == size) return bytes;
    return Refused("the copy of the images in $TMPDIR cannot be read");
  }

 private:
  Store::File file_;
};

// Parquet cannot give single rows, so encoded images are copied out once.
absl::Status ReadImageColumn(const ParquetReader& reader, int column, Store::Sink copy,
                             ImageList& list) {
  int64_t row = 0;
  int64_t copied = 0;
  return reader.Scan(
      column, reader.rows(), kImagesAtOnce, [&](const arrow::Array& rows) -> absl::Status {
        std::shared_ptr<arrow::Array> bytes;
        std::shared_ptr<arrow::Array> paths;
        if (IsImageStruct(*rows.type())) {
          bytes = static_cast<const arrow::StructArray&>(rows).GetFieldByName("bytes");
          paths = static_cast<const arrow::StructArray&>(rows).GetFieldByName("path");
        } else if (IsBinary(*rows.type())) {
          bytes = rows.Slice(0);
        } else {
          MUSTER_ASSIGN_OR_RETURN(paths, reader.AsText(column, rows));
        }
        for (int64_t at = 0; at < rows.length(); ++at, ++row) {
          const std::string_view encoded = rows.IsNull(at) ? "" : BytesAt(bytes.get(), at);
          ListedImage image{.name = NameInCell(rows.IsNull(at) ? "" : BytesAt(paths.get(), at))};
          if (!encoded.empty() || image.name.empty()) {
            if (image.name.empty()) image.name = absl::StrCat("row ", row);
            image.size = std::ssize(encoded);
            image.offset = std::exchange(copied, copied + image.size);
            MUSTER_RETURN_IF_ERROR(copy(encoded));
          }
          MUSTER_RETURN_IF_ERROR(list.Add(std::move(image)));
        }
        return absl::OkStatus();
      });
}

absl::Status ReadLabelColumn(const ParquetReader& reader, int column, size_t first,
                             ImageList& list) {
  const std::vector<std::string> classes = StatedClasses(reader.schema(), column);
  if (list.stated_classes.empty()) list.stated_classes = classes;
  size_t row = 0;
  return reader.Scan(column, [&](const arrow::Array& rows) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const auto texts, reader.AsText(column, rows));
    for (int64_t at = 0; at < rows.length(); ++at, ++row) {
      std::string_view label = TrimCell(BytesAt(texts.get(), at));
      // Sets for testing have -1.
      if (size_t number = 0; !classes.empty() && HoldsNumbers(*rows.type())) {
        const bool is_class = absl::SimpleAtoi(label, &number) && number < classes.size();
        label = is_class ? std::string_view(classes[number]) : "";
      }
      if (label.empty()) {
        return Invalid(reader.PlaceOf(column), ": row ", row, " has no label; leave it out");
      }
      MUSTER_ASSIGN_OR_RETURN(list.images[first + row].label, list.AddLabel(label));
    }
    return absl::OkStatus();
  });
}

}  // namespace

bool HasEncodedImages(const std::string& path, const v1::Data& data) {
  const absl::StatusOr<ParquetReader> reader = ParquetReader::Open(path);
  return reader.ok() && std::ranges::any_of(reader->schema().fields(), [&](const auto& field) {
           return IsImageStruct(*field->type()) &&
                  std::ranges::count(data.exclude(), field->name()) == 0;
         });
}

absl::Status ListImageParquet(const std::string& path, const ListingRequest& request,
                              ImageList& list) {
  MUSTER_ASSIGN_OR_RETURN(const ParquetReader reader, ParquetReader::Open(path));
  AddTableSource(path, list);
  if (reader.rows() == 0) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const ColumnNames names,
                          ColumnNames::Make(path, reader.schema().field_names()));
  std::vector<bool> holds_images;
  const bool has_encoded = std::ranges::any_of(
      reader.schema().fields(), [](const auto& field) { return IsImageStruct(*field->type()); });
  for (int column = 0; column < reader.schema().num_fields(); ++column) {
    // Beside the images themselves, a column of paths says only where they once were.
    MUSTER_ASSIGN_OR_RETURN(const bool holds,
                            has_encoded ? IsImageStruct(*reader.schema().field(column)->type())
                                        : LooksLikeImages(reader, column));
    holds_images.push_back(holds);
  }
  MUSTER_ASSIGN_OR_RETURN(const ImageColumns columns,
                          FindImageColumns(names, holds_images, request));

  const size_t first = list.images.size();
  MUSTER_ASSIGN_OR_RETURN(Store::File copy, MapScratchFile([&](Store::Sink sink) {
                            return ReadImageColumn(reader, static_cast<int>(columns.image), sink,
                                                   list);
                          }));
  list.sources.back().contents = std::make_shared<CopiedImages>(std::move(copy));
  if (columns.label) {
    MUSTER_RETURN_IF_ERROR(ReadLabelColumn(reader, static_cast<int>(*columns.label), first, list));
  }
  return ExamineImageFiles(first, list);
}

}  // namespace muster
