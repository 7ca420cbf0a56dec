// Writes data files for tests, loads them and reads the result back.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/data/loader/job_data.h"

namespace arrow {
class Array;
}

namespace muster {

// `spec` is a JobSpec in text format, without the files.
v1::JobSpec SpecOf(const std::string& spec, const std::vector<std::string>& train,
                   const std::vector<std::string>& validation = {});
absl::StatusOr<JobData> Load(const std::string& spec, const std::vector<std::string>& train,
                             const std::vector<std::string>& validation = {},
                             const ModelNeeds* needs = nullptr);
// Loads `text` as t.csv, to predict the column y. `data` holds more fields of Data.
absl::StatusOr<JobData> LoadCsv(std::string_view text, std::string_view data = "",
                                std::string_view loss = "MSE");

// The fields of `data` as text, and the bits of its preprocessing.
std::string LayoutOf(const JobData& data);

// One field of all rows.
std::vector<float> FloatsOf(const Dataset& examples, size_t field);
std::vector<int64_t> IntegersOf(const Dataset& examples, size_t field);
inline std::vector<float> Inputs(const Dataset& examples) { return FloatsOf(examples, 0); }
inline std::vector<float> Inputs(const JobData& data) { return Inputs(*data.train); }
inline std::vector<float> Targets(const Dataset& examples) { return FloatsOf(examples, 1); }
inline std::vector<int64_t> Classes(const Dataset& examples) { return IntegersOf(examples, 1); }

std::vector<Extent> Fixed(const std::vector<int64_t>& sizes);

std::string Gzipped(std::string_view text);

struct TestColumn {
  std::string name;
  std::shared_ptr<arrow::Array> values;
};

// A column of `texts` cast to `type`, which is Arrow's name for it. An empty text is a null.
TestColumn ColumnOf(const std::string& name, std::string_view type,
                    const std::vector<std::string>& texts);
// Has row groups of two rows. Returns the path.
std::string ParquetFile(const std::vector<TestColumn>& columns);

struct TestTensor {
  std::string dtype;
  std::vector<int64_t> shape;
  std::string bytes;
};

template <typename T>
TestTensor TensorOf(const std::string& dtype, const std::vector<int64_t>& shape,
                    const std::vector<T>& values) {
  return {dtype, shape, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
}

// Leaves the tensors unaligned. Returns the path.
std::string TensorFile(const std::map<std::string, TestTensor>& tensors);
std::string TensorFile(const TestTensor& x, const TestTensor& y);

}  // namespace muster
