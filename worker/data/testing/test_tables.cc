#include "worker/data/testing/test_tables.h"

#include <type_traits>

#include <absl/log/absl_check.h>
#include <absl/strings/str_cat.h>
#include <arrow/array/builder_binary.h>
#include <arrow/compute/cast.h>
#include <arrow/io/memory.h>
#include <arrow/table.h>
#include <arrow/util/compression.h>
#include <google/protobuf/text_format.h>
#include <parquet/arrow/writer.h>

#include "common/formats/safetensors.h"
#include "common/testing/scratch.h"

namespace muster {
namespace {

template <typename Value>
std::vector<Value> ValuesOf(const Dataset& examples, size_t field) {
  ABSL_CHECK(examples.fields().at(field).integer == std::is_integral_v<Value>);
  int64_t count = examples.rows();
  for (const int64_t size : examples.fields()[field].shape) count *= size;
  std::vector<Value> values(count);
  examples.Gather(field, RowList(examples.rows()).ToVector(), values.data());
  return values;
}

}  // namespace

v1::JobSpec SpecOf(const std::string& spec, const std::vector<std::string>& train,
                   const std::vector<std::string>& validation) {
  v1::JobSpec job;
  ABSL_CHECK(google::protobuf::TextFormat::ParseFromString(spec, &job));
  job.mutable_data()->mutable_train()->Assign(train.begin(), train.end());
  job.mutable_data()->mutable_validation()->Assign(validation.begin(), validation.end());
  return job;
}

absl::StatusOr<JobData> Load(const std::string& spec, const std::vector<std::string>& train,
                             const std::vector<std::string>& validation, const ModelNeeds* needs) {
  return LoadJobData(SpecOf(spec, train, validation), needs);
}

absl::StatusOr<JobData> LoadCsv(std::string_view text, std::string_view data,
                                std::string_view loss) {
  return Load(absl::StrCat("loss: ", loss, " data {label: 'y' ", data, "}"),
              {ScratchFile("t.csv", text)});
}

std::string LayoutOf(const JobData& data) {
  std::string text;
  for (const Field& field : data.train->fields()) {
    absl::StrAppend(&text, field.integer ? "int64" : "float32", ShapeText(field.shape));
  }
  return text + data.preprocessing.SerializeAsString();
}

std::vector<float> FloatsOf(const Dataset& examples, size_t field) {
  return ValuesOf<float>(examples, field);
}

std::vector<int64_t> IntegersOf(const Dataset& examples, size_t field) {
  return ValuesOf<int64_t>(examples, field);
}

std::vector<Extent> Fixed(const std::vector<int64_t>& sizes) {
  std::vector<Extent> extents;
  extents.reserve(sizes.size());
  for (const int64_t size : sizes) extents.push_back({.least = size, .most = size});
  return extents;
}

std::string Gzipped(std::string_view text) {
  const auto codec = arrow::util::Codec::Create(arrow::Compression::GZIP).ValueOrDie();
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  std::string packed(codec->MaxCompressedLen(std::ssize(text), bytes), '\0');
  auto* output = reinterpret_cast<uint8_t*>(packed.data());
  packed.resize(codec->Compress(std::ssize(text), bytes, std::ssize(packed), output).ValueOrDie());
  return packed;
}

TestColumn ColumnOf(const std::string& name, std::string_view type,
                    const std::vector<std::string>& texts) {
  const std::map<std::string_view, std::shared_ptr<arrow::DataType>> types = {
      {"bool", arrow::boolean()},
      {"date32", arrow::date32()},
      {"decimal", arrow::decimal128(9, 2)},
      {"dictionary", arrow::dictionary(arrow::int32(), arrow::utf8())},
      {"double", arrow::float64()},
      {"float", arrow::float32()},
      {"int64", arrow::int64()},
      {"string", arrow::utf8()}};
  arrow::StringBuilder builder;
  for (const std::string& text : texts) {
    ABSL_CHECK((text.empty() ? builder.AppendNull() : builder.Append(text)).ok());
  }
  return {name, arrow::compute::Cast(*builder.Finish().ValueOrDie(), types.at(type)).ValueOrDie()};
}

std::string ParquetFile(const std::vector<TestColumn>& columns) {
  arrow::FieldVector fields;
  arrow::ArrayVector arrays;
  for (const auto& [name, values] : columns) {
    fields.push_back(arrow::field(name, values->type()));
    arrays.push_back(values);
  }
  const auto sink = arrow::io::BufferOutputStream::Create().ValueOrDie();
  ABSL_CHECK(parquet::arrow::WriteTable(
                 *arrow::Table::Make(arrow::schema(fields), arrays), arrow::default_memory_pool(),
                 sink, /*chunk_size=*/2, parquet::default_writer_properties(),
                 parquet::ArrowWriterProperties::Builder().store_schema()->build())
                 .ok());
  return ScratchFile("t.Parquet", sink->Finish().ValueOrDie()->ToString());
}

std::string TensorFile(const std::map<std::string, TestTensor>& tensors) {
  std::vector<TensorInfo> infos = {{"padding", "U8", {1}, 1}};
  std::string bytes = " ";
  for (const auto& [name, tensor] : tensors) {
    infos.push_back({name, tensor.dtype, tensor.shape, std::ssize(tensor.bytes)});
    bytes += tensor.bytes;
  }
  return ScratchFile("t.safetensors", SafetensorsHeader(infos, {}) + bytes);
}

std::string TensorFile(const TestTensor& x, const TestTensor& y) {
  return TensorFile({{"x", x}, {"y", y}});
}

}  // namespace muster
