#include "worker/step/matrix_directions.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "common/base/status.h"
#include "worker/base/allocate.h"
#include "worker/base/slice.h"
#include "worker/optim/muon.h"

namespace muster {
namespace {

std::vector<Range> HoldersOfWholeStates(const DeviceContext& context) {
  const int ranks = context.collective.size();
  if (context.group != nullptr) return {context.groups.begin(), context.groups.end()};
  if (context.shards != nullptr || ranks == 1) return {{0, ranks}};
  if (!context.backend.shares_memory()) return Pieces(ranks, 1);
  std::vector<Range> workers;
  int64_t end = 0;
  for (const int devices : context.device_counts) {
    const int64_t begin = std::exchange(end, end + devices);
    workers.push_back({begin, end});
  }
  return workers;
}

}  // namespace

// The costliest matrix that is left goes to the rank that has the least to do.
std::vector<int> ShareOutMatrices(std::span<const Matrix> matrices, int ranks) {
  const auto cost = [&](int index) { return Orthogonalizer::CostOf(matrices[index]); };
  std::vector<int> order(matrices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), cost);
  std::vector<double> loads(ranks);
  std::vector<int> owners(matrices.size());
  for (const int index : order) {
    const auto least = std::ranges::min_element(loads);
    *least += cost(index);
    owners[index] = static_cast<int>(least - loads.begin());
  }
  return owners;
}

MatrixDirections::MatrixDirections(const DeviceContext* context)
    : context_(*context), groups_(HoldersOfWholeStates(*context)) {
  if (DeviceShards* shards = context->shards; shards != nullptr) {
    for (Shard& shard : shards->held) {
      if (!shard.direction.defined()) {
        shard.direction = AllocateZeros(shards->layout.size(), at::kFloat, context->device());
      }
      if (shard.is_copy) to_copies_.receives.push_back({shard.index, shard.direction});
    }
    values_ = shards->own().direction;
    if (shards->copy_holder >= 0) to_copies_.sends.push_back({shards->copy_holder, values_});
  } else {
    values_ = AllocateZeros(context->own_slice().size(), at::kFloat, context->device());
  }

  const std::vector<Matrix>& matrices = context->workload.matrices;
  const std::vector<int> owners = ShareOutMatrices(matrices, context->collective.size());
  for (size_t index = 0; index < matrices.size(); ++index) {
    AddOwnPart(matrices[index], owners[index]);
    if (owners[index] == context->collective.rank()) AddOwnedMatrix(matrices[index]);
  }
  orthogonalizer_.emplace(owned_, context->device());
}

const Range& MatrixDirections::GroupOf(int rank) const {
  return *std::ranges::upper_bound(groups_, rank, {}, &Range::end);
}

Range MatrixDirections::PartOf(const Matrix& matrix, int rank) const {
  const FlatLayout& layout = context_.workload.layout;
  const Range& group = GroupOf(rank);
  const auto index = static_cast<int>(rank - group.begin);
  const auto count = static_cast<int>(group.size());
  return Overlap(matrix.range, context_.shards != nullptr
                                   ? ShardLayout::Owned(layout.RangeOf(matrix.layer), index, count)
                                   : Share(layout.size(), index, count, kLineFloats));
}

Range MatrixDirections::Locate(const Matrix& matrix) const {
  const Range part = PartOf(matrix, context_.collective.rank());
  if (DeviceShards* shards = context_.shards; shards != nullptr) {
    return shards->layout.Locate(matrix.layer, shards->own().index, part);
  }
  const int64_t start = context_.own_slice().begin;
  return {part.begin - start, part.end - start};
}

void MatrixDirections::AddOwnPart(const Matrix& matrix, int owner) {
  const int rank = context_.collective.rank();
  const int64_t size = PartOf(matrix, rank).size();
  if (size == 0) return;
  // Every group has the same gradient and momentum, so the owner takes them from its own.
  const bool provides = GroupOf(owner).begin == GroupOf(rank).begin;
  if (provides) inputs_.push_back(Locate(matrix));
  if (owner == rank && size == matrix.range.size()) return;
  const Transfer transfer{owner, Slice(values_, Locate(matrix))};
  if (provides) to_owners_.sends.push_back(transfer);
  from_owners_.receives.push_back(transfer);
}

void MatrixDirections::AddOwnedMatrix(const Matrix& matrix) {
  const int rank = context_.collective.rank();
  const bool in_place = PartOf(matrix, rank).size() == matrix.range.size();
  const at::Tensor whole = in_place
                               ? Slice(values_, Locate(matrix))
                               : AllocateZeros(matrix.range.size(), at::kFloat, context_.device());
  owned_.push_back(matrix);
  wholes_.push_back(whole);
  for (int peer = 0; peer < context_.collective.size(); ++peer) {
    const Range part = PartOf(matrix, peer);
    if (part.size() == 0 || (peer == rank && in_place)) continue;
    const int64_t start = matrix.range.begin;
    const Transfer transfer{peer, Slice(whole, {part.begin - start, part.end - start})};
    if (GroupOf(peer).begin == GroupOf(rank).begin) to_owners_.receives.push_back(transfer);
    from_owners_.sends.push_back(transfer);
  }
}

absl::Status MatrixDirections::Move(const Route& route) const {
  const PhaseClock::Scope timed(context_.clock, PhaseClock::kCommunication);
  return context_.collective.Exchange(route.sends, route.receives);
}

absl::Status MatrixDirections::Compute(const Change& change, const at::Tensor& momentum,
                                       std::span<const at::Tensor> gradients, int64_t first) {
  const PhaseClock::Scope timed(context_.clock, PhaseClock::kUpdate);
  const kernels::UpdateCoefficients coefficients =
      MuonInput(context_.workload.spec.optimizer().muon(), change.scale);
  std::vector<const float*> starts(gradients.size());
  for (const Range range : inputs_) {
    const at::Tensor input = Slice(values_, range).copy_(Slice(momentum, range));
    std::ranges::transform(gradients, starts.begin(), [&](const at::Tensor& gradient) {
      return gradient.const_data_ptr<float>() + first + range.begin;
    });
    context_.backend.Update(coefficients,
                            {.parameters = input.mutable_data_ptr<float>(), .size = range.size()},
                            starts);
  }

  const int ranks = context_.collective.size();
  if (std::ssize(groups_) < ranks) MUSTER_RETURN_IF_ERROR(Move(to_owners_));
  for (size_t index = 0; index < owned_.size(); ++index) {
    orthogonalizer_->Run(owned_[index], wholes_[index]);
  }
  if (ranks > 1) MUSTER_RETURN_IF_ERROR(Move(from_owners_));
  // All shards have a copy, or none does. They have none if there are several groups.
  return to_copies_.sends.empty() ? absl::OkStatus() : Move(to_copies_);
}

}  // namespace muster
