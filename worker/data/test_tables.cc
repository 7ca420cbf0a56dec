#include "worker/data/test_tables.h"

#include <map>

#include <absl/log/absl_check.h>
#include <absl/strings/str_cat.h>
#include <arrow/array/builder_binary.h>
#include <arrow/compute/cast.h>
#include <arrow/io/memory.h>
#include <arrow/table.h>
#include <arrow/util/compression.h>
#include <google/protobuf/text_format.h>
#include <parquet/arrow/writer.h>

#include "common/safetensors.h"
#include "common/testing/scratch.h"
#include "worker/data/hold_out.h"

namespace muster {

absl::StatusOr<JobData> Load(const std::string& spec, const std::vector<std::string>& train,
                             const std::vector<std::string>& validation) {
  v1::JobSpec job;
  ABSL_CHECK(google::protobuf::TextFormat::ParseFromString(spec, &job));
  job.mutable_data()->mutable_train()->Assign(train.begin(), train.end());
  job.mutable_data()->mutable_validation()->Assign(validation.begin(), validation.end());
  return LoadJobData(job);
}

absl::StatusOr<JobData> LoadCsv(std::string_view text, std::string_view data,
                                std::string_view loss) {
  return Load(absl::StrCat("loss: ", loss, " data {label: 'y' ", data, "}"),
              {ScratchFile("t.csv", text)});
}

std::vector<float> Inputs(const Dataset& dataset, int64_t width) {
  std::vector<float> values(dataset.rows() * width);
  dataset.GatherInputs(AllRows(dataset.rows()), values.data());
  return values;
}

std::vector<float> Inputs(const JobData& data) {
  return Inputs(*data.train, data.preprocessing.inputs());
}

std::vector<float> Targets(const Dataset& dataset, int64_t width) {
  std::vector<float> values(dataset.rows() * width);
  dataset.GatherTargets(AllRows(dataset.rows()), values.data());
  return values;
}

std::vector<int64_t> Classes(const Dataset& dataset) {
  std::vector<int64_t> values(dataset.rows());
  dataset.GatherClasses(AllRows(dataset.rows()), values.data());
  return values;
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

std::string TensorFile(const TestTensor& x, const TestTensor& y) {
  const std::vector<TensorInfo> tensors = {{"padding", "U8", {1}, 1},
                                           {"x", x.dtype, x.shape, std::ssize(x.bytes)},
                                           {"y", y.dtype, y.shape, std::ssize(y.bytes)}};
  return ScratchFile("t.safetensors", SafetensorsHeader(tensors, {}) + " " + x.bytes + y.bytes);
}

}  // namespace muster
