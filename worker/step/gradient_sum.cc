#include "worker/step/gradient_sum.h"

#include "common/base/status.h"
#include "worker/base/allocate.h"
#include "worker/base/slice.h"

namespace muster {

GradientSum::GradientSum(const DeviceContext* context)
    : context_(context),
      trailer_size_(Trailer::SizeFor(*context)),
      message_(AllocateZeros(trailer_size_ + context->workload.layout.size(), at::kFloat,
                             context->device())),
      trailer_(context, Slice(message_, {0, trailer_size_})),
      buckets_(context->workload.model.training.layers.size()),
      rest_{0, message_.numel()},
      compress_(context->compresses()),
      comm_(context->all_in_memory()
                ? nullptr
                : MakeCommQueue(context->backend, context->index, context->collective)) {
  const Workload& workload = context->workload;
  for (int layer = static_cast<int>(buckets_.size()) - 1; layer >= 0; --layer) {
    const Range bucket{trailer_size_ + workload.layout.RangeOf(layer).begin, rest_.end};
    const bool is_full = bucket.size() >= context->backend.bucket_floats();
    const bool is_last = bucket.begin == trailer_size_;
    // The last one travels with the trailer, unless their types differ.
    if (context->all_in_memory() || !(is_last ? compress_ : is_full)) continue;
    buckets_[layer] = bucket;
    rest_.end = bucket.begin;
  }
  last_gradients_ = Slice(message_, {trailer_size_, rest_.end});
}

at::Tensor GradientSum::GradientIn(const at::Tensor& part, Range range) const {
  return Slice(part, {trailer_size_ + range.begin, trailer_size_ + range.end});
}

at::Tensor GradientSum::CloseBucket(int layer) {
  if (layer == 0) trailer_.CheckFinite(last_gradients_);
  if (!EndsBucket(layer)) return {};
  const at::Tensor bucket = Slice(message_, buckets_[layer]);
  trailer_.CheckFinite(bucket);
  return bucket;
}

void GradientSum::OnLayerFinished(int layer) {
  if (const at::Tensor bucket = CloseBucket(layer); bucket.defined()) {
    comm_->Post([this, bucket] { return SumBucket(bucket); });
  }
}

void GradientSum::QueueLayer(int layer, StepQueue& queue) {
  if (const at::Tensor bucket = CloseBucket(layer); bucket.defined()) queue.Sum(bucket, compress_);
}

void GradientSum::QueueRest(StepQueue& queue) {
  if (!context_->all_in_memory()) queue.Sum(Slice(message_, rest_), /*as_bfloat16=*/false);
}

absl::Status GradientSum::SumBucket(const at::Tensor& bucket) {
  if (!compress_) return context_->collective.AllReduce(bucket, ReduceOp::kSum);
  if (!compressed_.defined()) compressed_ = bucket.new_empty({0}, at::kBFloat16);
  compressed_.resize_(bucket.sizes()).copy_(bucket);
  MUSTER_RETURN_IF_ERROR(context_->collective.AllReduce(compressed_, ReduceOp::kSum));
  bucket.copy_(compressed_);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<at::Tensor>> GradientSum::Finish(bool lasting,
                                                            absl::FunctionRef<void()> meanwhile) {
  // If it can, all goes in one call, on the device's own thread.
  if (context_->all_in_memory() || (rest_.end == message_.numel() && !lasting)) {
    meanwhile();
    return context_->collective.SumInParts(message_);
  }
  comm_->Post(
      [this] { return context_->collective.AllReduce(Slice(message_, rest_), ReduceOp::kSum); });
  meanwhile();
  MUSTER_RETURN_IF_ERROR(comm_->AwaitAll());
  return std::vector{message_};
}

}  // namespace muster
