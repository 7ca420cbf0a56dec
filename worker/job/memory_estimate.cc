#include "worker/job/memory_estimate.h"

#include <algorithm>
#include <cmath>

#include <c10/util/accumulate.h>

#include "common/protocol/wire_format.h"
#include "common/spec/strategy_kind.h"
#include "worker/optim/orthogonalizer.h"
#include "worker/optim/rules/merge_rule.h"

namespace muster {
namespace {

// The one in use, the one on its way, and one that is tied to a later layer.
constexpr double kLayersAtOnce = 3;
// A device works on a copy of each of the model's buffers, and its trailer has two more.
constexpr double kBufferCopies = 3;

double Bytes(int64_t floats) { return static_cast<double>(floats) * sizeof(float); }

double BytesOf(const GraphTensor& tensor) {
  return static_cast<double>(c10::multiply_integers(tensor.shape) * at::elementSize(tensor.type));
}

// The bfloat16 copies that autocast makes of the float32 weights that these nodes read. It makes
// none for an embedding's lookups.
double CastBytes(const Graph& graph, Range nodes) {
  double bytes = 0;
  for (const Node& node : Part(std::span(graph.nodes), nodes)) {
    if (node.op.starts_with("embedding")) continue;
    for (const int value : node.Reads()) {
      const bool cast = graph.IsTensor(value) && graph.tensors[value].type == at::kFloat;
      if (cast) bytes += BytesOf(graph.tensors[value]) / 2;
    }
  }
  return bytes;
}

}  // namespace

MemoryEstimate::MemoryEstimate(const Workload& workload, const Backend& backend)
    : spec_(workload.spec),
      on_cpu_(backend.shares_memory()),
      devices_(static_cast<double>(backend.devices().size())),
      sharers_(on_cpu_ ? devices_ : 1),
      trained_(Bytes(workload.layout.size())),
      step_slots_(workload.layout.step_slots()),
      slots_(workload.layout.slots()) {
  const Graph& graph = workload.model.training;
  const FlatLayout at_stage_3(&graph, {.shards_frozen = true});
  const FlatLayout& frozen = at_stage_3.frozen();
  frozen_in_layers_ = Bytes(frozen.size());
  for (int layer = 0; layer < std::ssize(graph.layers); ++layer) {
    frozen_at_once_ =
        std::max(frozen_at_once_, kLayersAtOnce * Bytes(frozen.RangeOf(layer).size()));
    layers_ = std::max(layers_, kLayersAtOnce * Bytes(workload.layout.RangeOf(layer).size()));
    if (spec_.precision() != v1::BFLOAT16) continue;
    const double casts = CastBytes(graph, graph.layers[layer].nodes);
    casts_ = spec_.model().recompute() ? std::max(casts_, casts) : casts_ + casts;
  }
  // A CPU adds the gradient of an embedding, which is often the largest layer, in place by rows.
  const bool bfloat16 = spec_.precision() == v1::BFLOAT16;
  if (!on_cpu_ && (bfloat16 || spec_.model().has_exported())) {
    layer_gradient_ = layers_ / kLayersAtOnce * (bfloat16 ? 1.5 : 1);
  }
  if (spec_.compression() == v1::BFLOAT16) {
    // A bucket ends with the layer that fills it.
    compressed_ = std::min(trained_, Bytes(backend.bucket_floats()) + layers_ / kLayersAtOnce) / 2;
  }
  layers_ = std::min(layers_, trained_);
  frozen_at_once_ = std::min(frozen_at_once_, frozen_in_layers_);
  for (const GraphTensor& tensor : graph.tensors) {
    largest_tensor_ = std::max(largest_tensor_, BytesOf(tensor));
    if (tensor.role == TensorRole::kFixed) frozen_ += BytesOf(tensor);
    if (tensor.role == TensorRole::kBuffer) model_buffers_ += BytesOf(tensor);
  }
  for (const Matrix& matrix : workload.matrices) {
    matrices_ += Bytes(matrix.range.size());
    largest_matrix_ = std::max(largest_matrix_, Bytes(matrix.range.size()));
    matrix_space_ = std::max(matrix_space_, Bytes(Orthogonalizer::SpaceFor(matrix)));
  }
}

double MemoryEstimate::OnDevice(int workers) const {
  const v1::Strategy::Sharded sharding = ShardingOf(spec_);
  const bool redundancy = sharding.redundancy() > 0;
  if (!HasGroups(spec_))
    return Averages(spec_) ? OfAveraging(workers) : OnDevice(sharding.stage(), workers, redundancy);
  const int group = std::min(workers, spec_.group().workers());
  // Under ddp, only a group that is alone keeps copies.
  return Averages(spec_) ? InGroups(sharding.stage(), group, workers, redundancy)
                         : OnDevice(sharding.stage(), group, redundancy && workers <= group);
}

// Weights that are gathered as bfloat16 need no casts, and their layers take less than is counted.
double MemoryEstimate::OfPasses(int stage) const {
  return (stage < 3 ? trained_ + casts_ : layers_ + frozen_at_once_) +
         (stage < 2 ? trained_ : layers_) + layer_gradient_ + compressed_;
}

double MemoryEstimate::OfUntrained(int stage, double share) const {
  const double elsewhere = stage < 3 ? 0 : frozen_in_layers_ * (1 - share * sharers_);
  return frozen_ - elsewhere + model_buffers_ * (1 + sharers_ * kBufferCopies);
}

// A device has a direction for all that it updates. If it does not hold whole matrices, it also
// has room to put its own together.
double MemoryEstimate::OfMuon(double updated, double devices, bool cuts_matrices) const {
  if (matrices_ == 0) return 0;
  const double wholes = std::min(matrices_, matrices_ / devices + largest_matrix_);
  return trained_ * updated + matrix_space_ + (cuts_matrices ? wholes : 0);
}

// Beside the shared vectors, a device has its shard of the local model, of that model's gradient,
// of the message, and of what arrives for the message.
double MemoryEstimate::InGroups(int stage, int group, int workers, bool redundancy) const {
  const double share = 1 / (group * devices_);
  const double copies = group > 1 && redundancy ? 2 : 1;
  const double hosted =
      std::ceil(static_cast<double>(spec_.data().partitions()) / std::max(workers / group, 1));
  const double kept = (KeptVectors() + (wire::Rounds(spec_.compression()) ? 1 : 0)) * hosted;
  const double held = copies * (slots_ + kept);
  const double training = share * trained_ * (held + copies * (kept + 1) + step_slots_ + 2) +
                          OfPasses(stage) + OfMuon(share, 1 / share, share < 1);
  return OfUntrained(stage, share) + sharers_ * std::max(training, 2 * share * trained_ * held);
}

double MemoryEstimate::OnDevice(int stage, int workers, bool redundancy) const {
  const double share = 1 / (workers * devices_);
  const double untrained = OfUntrained(stage, share);
  // Between two generations, a member receives the state's tensors one by one into scratch memory.
  const double scratch = spec_.workers().max() > 1 ? largest_tensor_ : 0;
  if (stage == 0) {
    const double training = sharers_ * (trained_ + layer_gradient_ + compressed_ + KeptCasts() +
                                        OfMuon(1 / sharers_, 1 / share, sharers_ > 1));
    return untrained + trained_ * slots_ + std::max(training, scratch);
  }
  const bool copies = workers > 1 && redundancy;
  const double shards = trained_ * share * (copies ? 2 : 1);
  const double muon = OfMuon(share * (copies ? 2 : 1), 1 / share, share < 1);
  const double training =
      shards * (slots_ + 1) + muon + std::max(OfPasses(stage), scratch / sharers_);
  const double new_frozen = stage < 3 ? 0 : frozen_in_layers_ * share;
  // In resharding, old shards stay until the new ones are whole. With Adam, P parameters and N
  // devices, that takes 24P/N bytes, or twice as much with copies.
  return untrained + sharers_ * std::max(training, 2 * shards * slots_ + new_frozen);
}

// A GPU keeps a rounded copy of all parameters, which takes the place of their casts.
double MemoryEstimate::KeptCasts() const {
  const bool rounds = !on_cpu_ && spec_.precision() == v1::BFLOAT16;
  return std::max(casts_, rounds ? trained_ / 2 : 0);
}

// Each partition has two versions of its state while a round is merged.
double MemoryEstimate::OfAveraging(int workers) const {
  const double hosted = HostedPartitions(workers);
  const double trainers = std::min(sharers_, hosted);
  // The first GPU adds up the others' messages through a copy.
  const double message_copy = !on_cpu_ && std::min(devices_, hosted) > 1 ? 1 : 0;
  const double vectors = slots_ + trainers * (step_slots_ + 2) + message_copy +
                         2 * KeptVectors() * std::ceil(hosted * sharers_ / devices_);
  return frozen_ + model_buffers_ * (1 + trainers * kBufferCopies) +
         trainers * (KeptCasts() + OfMuon(1, 1, /*cuts_matrices=*/false)) + layer_gradient_ +
         trained_ * vectors;
}

double MemoryEstimate::OnHost(int workers) const {
  // A GPU's tensors are saved and loaded through the host, one at a time.
  const double bytes = on_cpu_ ? OnDevice(workers) : largest_tensor_;
  if (!Averages(spec_)) return bytes;
  // A group's GPUs send their shards of the message through the host, which has their residuals.
  if (HasGroups(spec_))
    return bytes + (on_cpu_ ? 0 : 3 * trained_ / std::min(workers, spec_.group().workers()));
  // To save or load a checkpoint, one worker holds the states of all partitions.
  const double partitions = spec_.data().has_private_() ? 1 : spec_.data().partitions();
  const double gathered = KeptVectors() * (partitions - (on_cpu_ ? HostedPartitions(workers) : 0));
  const double message = on_cpu_ ? 0 : 1;
  // The rounding residual has two versions, like a partition's state.
  const double residuals = wire::Rounds(spec_.compression()) ? 2 : 0;
  return bytes + trained_ * (gathered + message + residuals);
}

double MemoryEstimate::OfStateCopy() const {
  const double vectors =
      Averages(spec_) ? slots_ + KeptVectors() * spec_.data().partitions() : slots_;
  // Frozen tensors are not copied within the host's memory.
  return trained_ * vectors + model_buffers_ + (on_cpu_ ? 0 : frozen_);
}

double MemoryEstimate::OfLargestFile() const {
  const double partitions = spec_.data().has_private_() ? 1 : spec_.data().partitions();
  const double rounds = Averages(spec_) ? slots_ - step_slots_ + KeptVectors() * partitions : 0;
  return std::max({trained_ + frozen_ + model_buffers_,
                   trained_ * ((Averages(spec_) ? step_slots_ : slots_) - 1), trained_ * rounds});
}

double MemoryEstimate::HostedPartitions(int workers) const {
  if (spec_.data().has_private_()) return 1;
  return std::ceil(static_cast<double>(spec_.data().partitions()) / workers);
}

double MemoryEstimate::KeptVectors() const {
  const MergeRule rule = RuleOf(spec_.strategy());
  return (rule.keep ? 1 : 0) + (rule.clears_optimizer ? 0 : step_slots_ - 1);
}

}  // namespace muster
