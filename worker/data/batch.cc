#include "worker/data/batch.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include <c10/util/accumulate.h>

namespace muster {
namespace {

template <typename Value>
void GatherPadded(const Dataset& dataset, size_t index, const Padding& padding,
                  std::span<const int64_t> rows, int64_t length, Value* values) {
  const std::vector<int64_t>& shape = dataset.fields()[index].shape;
  const int64_t width = c10::multiply_integers(shape.begin() + 1, shape.end());
  for (const int64_t& row : rows) {
    dataset.Gather(index, {&row, 1}, values);
    Value* const end = values + (dataset.Length(index, row) * width);
    values += length * width;
    if (padding.counts) {
      std::iota(end, values, end[-1] + 1);
    } else {
      std::fill(end, values, static_cast<Value>(padding.value));
    }
  }
}

}  // namespace

Batch::Batch(const Dataset* dataset, at::Device device) : dataset_(dataset) {
  for (const Field& field : dataset->fields()) {
    tensors_.push_back(
        uploads_.emplace_back(device, field.integer ? at::kLong : at::kFloat).tensor());
  }
  if (dataset->images() != nullptr) tensors_.front() = images_.emplace(dataset, device).tensor();
}

void Batch::Gather(std::span<const int64_t> rows, std::span<const int64_t> peers,
                   const Augmentation& augmentation) {
  joined_lengths_.clear();
  if (images_) images_->Gather(rows, augmentation);
  for (size_t index = images_ ? 1 : 0; index < uploads_.size(); ++index) {
    const Field& field = dataset_->fields()[index];
    c10::DimVector shape = {std::ssize(rows)};
    shape.append(field.shape.begin(), field.shape.end());
    if (field.padding) {
      shape[1] = field.padding->least;
      for (const int64_t row : peers) shape[1] = std::max(shape[1], dataset_->Length(index, row));
    }
    void* const values = uploads_[index].Begin(shape);
    if (!field.padding) {
      dataset_->Gather(index, rows, values);
    } else if (field.integer) {
      GatherPadded(*dataset_, index, *field.padding, rows, shape[1], static_cast<int64_t*>(values));
    } else {
      GatherPadded(*dataset_, index, *field.padding, rows, shape[1], static_cast<float*>(values));
    }
    uploads_[index].Send();
  }
  unchanged_ = dataset_->CheckUnchanged(rows);
}

void Batch::GatherEndToEnd(std::span<const int64_t> rows, size_t labels) {
  if (rows.size() == 1) return Gather(rows);
  joined_lengths_.clear();
  for (const int64_t row : rows) joined_lengths_.push_back(dataset_->Length(labels, row));
  for (size_t index = 0; index < uploads_.size(); ++index) {
    void* const values = uploads_[index].Begin({1, c10::sum_integers(joined_lengths_)});
    dataset_->Gather(index, rows, values);
    if (index == labels) {
      const double ignored = dataset_->fields()[index].padding.value_or(Padding()).value;
      for (auto* first = static_cast<int64_t*>(values); const int64_t length : joined_lengths_) {
        *std::exchange(first, first + length) = static_cast<int64_t>(ignored);
      }
    }
    uploads_[index].Send();
  }
  unchanged_ = dataset_->CheckUnchanged(rows);
}

std::span<const at::Tensor> Batch::Deliver() {
  if (!unchanged_.ok()) throw std::runtime_error(std::string(unchanged_.message()));
  for (Upload& upload : uploads_) upload.Deliver();
  if (images_) images_->Deliver();
  return tensors_;
}

}  // namespace muster
