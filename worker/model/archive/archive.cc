#include "worker/model/archive/archive.h"

#include <stdexcept>

#include <ATen/ops/empty.h>
#include <arrow/io/interfaces.h>
#include <caffe2/serialize/inline_container.h>

#include "common/base/status.h"
#include "common/storage/arrow_status.h"
#include "common/storage/files.h"
#include "worker/base/allocate.h"
#include "worker/base/catch_errors.h"
#include "worker/model/archive/schema.h"

namespace muster {
namespace {

using schema::Json;

constexpr size_t kMaxTextBytes = 256 << 20;
constexpr const char* kProgram = "models/model.json";
constexpr const char* kEvaluationFile = "extra/muster_evaluation";
constexpr const char* kCheckMark = "extra/muster_checked";
constexpr const char* kMetaExport = "extra/muster_meta";
constexpr const char* kWeights = "data/weights/";
constexpr const char* kWeightIndex = "data/weights/model_weights_config.json";
constexpr const char* kConstants = "data/constants/";
constexpr const char* kConstantIndex = "data/constants/model_constants_config.json";

// The file is out of reach, which is no sign that it is damaged.
struct ReadFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Lets LibTorch's zip reader read from an Arrow file.
class FileReader final : public caffe2::serialize::ReadAdapterInterface {
 public:
  FileReader(std::shared_ptr<arrow::io::RandomAccessFile> file, int64_t size)
      : file_(std::move(file)), size_(size) {}

  size_t size() const override { return size_; }
  size_t read(uint64_t position, void* out, size_t size, const char* /*what*/) const override {
    if (position >= size_) return 0;
    const auto count =
        FromArrow(file_->ReadAt(static_cast<int64_t>(position),
                                static_cast<int64_t>(std::min(size, size_ - position)), out));
    if (!count.ok()) throw ReadFailure(std::string(count.status().message()));
    return *count;
  }

 private:
  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  size_t size_;
};

// FAILED_PRECONDITION after a ReadFailure.
absl::Status CatchReadErrors(absl::FunctionRef<absl::Status()> read) {
  return CatchErrors([&] {
    try {
      return read();
    } catch (const ReadFailure& failure) {
      return Refused(failure.what());
    }
  });
}

// They hold the paths and the code of the exporter's files.
std::string WithoutStackTraces(const std::string& program) {
  const auto keep = [](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    return event != Json::parse_event_t::key || parsed != "stack_trace";
  };
  return Json::parse(program, keep).dump();
}

// How far into its record the tensor reaches; unset if its numbers are impossible.
std::optional<int64_t> BytesSpanned(const StoredTensor& tensor) {
  if (tensor.shape.size() != tensor.strides.size() || tensor.offset < 0) return std::nullopt;
  // Far above any real tensor, and low enough that nothing here overflows.
  constexpr double kMaxElements = 1e15;
  double elements = 1;
  auto last = static_cast<double>(tensor.offset);
  for (size_t index = 0; index < tensor.shape.size(); ++index) {
    if (tensor.shape[index] < 0 || tensor.strides[index] < 0) return std::nullopt;
    const auto others = static_cast<double>(std::max<int64_t>(tensor.shape[index] - 1, 0));
    elements *= others + 1;
    last += others * static_cast<double>(tensor.strides[index]);
  }
  if (elements > kMaxElements || last > kMaxElements) return std::nullopt;
  if (std::ranges::count(tensor.shape, 0) > 0) return 0;
  return static_cast<int64_t>((last + 1) * static_cast<double>(at::elementSize(tensor.type)));
}

absl::StatusOr<StoredTensor> ReadEntry(const Json& entry, const std::string& folder) {
  if (entry.at("use_pickle").get<bool>()) {
    return Invalid("is pickled, which Muster never loads; make it a plain tensor");
  }
  const Json& meta = entry.at("tensor_meta");
  StoredTensor tensor{.record = folder + entry.at("path_name").get<std::string>(),
                      .offset = schema::Integer(meta.at("storage_offset").at("as_int")),
                      .requires_grad = meta.at("requires_grad")};
  MUSTER_ASSIGN_OR_RETURN(tensor.type, schema::ReadType(meta.at("dtype")));
  for (const Json& size : meta.at("sizes"))
    tensor.shape.push_back(schema::Integer(size.at("as_int")));
  for (const Json& stride : meta.at("strides"))
    tensor.strides.push_back(schema::Integer(stride.at("as_int")));
  const std::optional<int64_t> bytes = BytesSpanned(tensor);
  if (!bytes) return Invalid("has an impossible shape");
  tensor.bytes = *bytes;
  return tensor;
}

// Reads what python/muster/_archive.py writes for an export from the meta device. The index of
// weights has an empty tensor in the place of each absent one, which gets its real shape here.
absl::StatusOr<PublishedNames> ReadMetaExport(std::string_view text, StoredTensors& tensors) {
  try {
    const Json notes = Json::parse(text);
    for (const Json& entry : notes.at("absent")) {
      const auto names = entry.at("names").get<std::vector<std::string>>();
      for (const std::string& name : names) {
        const auto found = tensors.find(name);
        if (found == tensors.end()) return Invalid("the model has no tensor ", name);
        StoredTensor& tensor = found->second;
        // Tensors are tied if they are equal in this, too.
        tensor.record = "absent/" + names.front();
        tensor.absent = true;
        tensor.shape.clear();
        for (const Json& size : entry.at("shape")) tensor.shape.push_back(schema::Integer(size));
        tensor.strides.assign(tensor.shape.size(), 0);
        if (!BytesSpanned(tensor)) return Invalid(name, " has an impossible shape");
      }
    }
    PublishedNames published;
    notes.at("aliases").get_to(published.aliases);
    notes.at("ignored").get_to(published.ignored);
    return published;
  } catch (const Json::exception& error) {
    return Invalid(error.what());
  }
}

}  // namespace

absl::Status ReadTensorIndex(std::string_view text, const std::string& folder,
                             StoredTensors& tensors) {
  try {
    const Json index = Json::parse(text);
    for (const auto& [name, entry] : index.at("config").items()) {
      MUSTER_ASSIGN_OR_RETURN(tensors[name], At(name, ReadEntry(entry, folder)));
    }
  } catch (const Json::exception& error) {
    return Invalid("the list of tensors is damaged: ", error.what());
  }
  return absl::OkStatus();
}

absl::StatusOr<Archive> Archive::Open(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const auto file, OpenFile(path));
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, At(path, FromArrow(file->GetSize())));
  Archive archive;
  const absl::Status status = CatchReadErrors([&]() -> absl::Status {
    archive.zip_ = std::make_shared<caffe2::serialize::PyTorchStreamReader>(
        std::make_shared<FileReader>(file, size));
    MUSTER_ASSIGN_OR_RETURN(archive.checksums_, ZipChecksums::Read(*file));
    return archive.ReadIndex();
  });
  if (absl::IsInternal(status)) {
    return Invalid(path, ": is truncated, or not from torch.export.save; export or copy it again");
  }
  MUSTER_RETURN_IF_ERROR(At(path, status));
  return archive;
}

absl::StatusOr<std::string> Archive::Text(const std::string& record) const {
  const size_t size = zip_->getRecordSize(record);
  if (size > kMaxTextBytes) {
    return Invalid(record, " has ", size, " bytes; the limit is ", kMaxTextBytes);
  }
  std::string text(size, '\0');
  if (size > 0) zip_->getRecord(record, text.data(), size);
  MUSTER_RETURN_IF_ERROR(At(record + " is damaged", checksums_.Verify(record, text)));
  return text;
}

absl::Status Archive::ReadIndex() {
  if (!zip_->hasRecord(kProgram)) {
    return Invalid("holds no exported program, as files from torch.save and torch.jit do not; ",
                   "write it with muster.export or torch.export.save");
  }
  if (!zip_->hasRecord(kWeightIndex)) {
    return Invalid("has its weights in a pickle, which Muster never loads; ",
                   "export it with PyTorch 2.10");
  }
  MUSTER_ASSIGN_OR_RETURN(program_, Text(kProgram));
  for (const auto& [folder, index] :
       {std::pair{kWeights, kWeightIndex}, {kConstants, kConstantIndex}}) {
    MUSTER_ASSIGN_OR_RETURN(const std::string text, Text(index));
    MUSTER_RETURN_IF_ERROR(ReadTensorIndex(text, folder, tensors_));
  }
  if (zip_->hasRecord(kMetaExport)) {
    MUSTER_ASSIGN_OR_RETURN(const std::string text, Text(kMetaExport));
    MUSTER_ASSIGN_OR_RETURN(
        published_, At("the list of absent tensors is damaged", ReadMetaExport(text, tensors_)));
  }
  checked_ = zip_->hasRecord(kCheckMark);
  if (zip_->hasRecord(kEvaluationFile)) {
    MUSTER_ASSIGN_OR_RETURN(evaluation_file_, Text(kEvaluationFile));
  }
  return absl::OkStatus();
}

absl::StatusOr<at::Tensor> Archive::Read(const StoredTensor& tensor) const {
  if (tensor.absent) return Invalid("a tensor that was on the meta device has no values");
  at::Tensor values;
  const absl::Status status = CatchReadErrors([&]() -> absl::Status {
    if (tensor.bytes == 0) {
      values = at::empty(tensor.shape, tensor.type);
      return absl::OkStatus();
    }
    const auto size = static_cast<int64_t>(zip_->getRecordSize(tensor.record));
    if (size < tensor.bytes) return Invalid("has ", size, " bytes, but needs ", tensor.bytes);
    const auto element = static_cast<int64_t>(at::elementSize(tensor.type));
    const at::Tensor storage = AllocateZeros(size / element + 1, tensor.type, at::kCPU);
    zip_->getRecord(tensor.record, storage.data_ptr(), size);
    MUSTER_RETURN_IF_ERROR(checksums_.Verify(
        tensor.record, {static_cast<const char*>(storage.data_ptr()), static_cast<size_t>(size)}));
    values = storage.as_strided(tensor.shape, tensor.strides, tensor.offset);
    return absl::OkStatus();
  });
  if (absl::IsFailedPrecondition(status)) return status;
  if (!status.ok()) return Invalid(tensor.record, " is damaged: ", status.message());
  return values;
}

absl::StatusOr<std::string> Archive::WithoutWeights() const {
  std::string bytes;
  MUSTER_RETURN_IF_ERROR(CatchReadErrors([&] {
    caffe2::serialize::PyTorchStreamWriter writer([&](const void* data, size_t size) {
      bytes.append(static_cast<const char*>(data), size);
      return size;
    });
    for (const std::string& record : zip_->getAllRecords()) {
      if (record != kWeightIndex && record != kMetaExport && !record.starts_with(kConstants))
        continue;
      const auto [data, size] = zip_->getRecord(record);
      writer.writeRecord(record, data.get(), size);
    }
    const std::string program = WithoutStackTraces(program_);
    writer.writeRecord(kProgram, program.data(), program.size(), /*compress=*/true);
    writer.writeEndOfFile();
    return absl::OkStatus();
  }));
  return bytes;
}

}  // namespace muster
