#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "worker/optim/orthogonalizer.h"
#include "worker/step/device_context.h"

namespace muster {

// Returns the rank that orthogonalizes each matrix, so that all have about as much to do.
std::vector<int> ShareOutMatrices(std::span<const Matrix> matrices, int ranks);

// Computes Muon's direction for the part of the state that one device updates, which is its shard
// or its slice. Such parts cut through matrices, so each matrix is put together on one device, and
// from there its direction goes to all that update any of it. They thus get the same bits.
class MatrixDirections {
 public:
  // The job must have matrices. In a sharded job, this gives each of the device's shards a
  // `direction`.
  explicit MatrixDirections(const DeviceContext* context);

  // All devices call it, and it changes no state. `momentum` is the device's part, and the gradient
  // of that is the sum of `gradients` from their element `first` on.
  absl::Status Compute(const Change& change, const at::Tensor& momentum,
                       std::span<const at::Tensor> gradients, int64_t first = 0);
  // The result, which lies as `momentum` does.
  const at::Tensor& values() const { return values_; }

 private:
  // The tensors that one device passes to Collective::Exchange.
  struct Route {
    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
  };

  const Range& GroupOf(int rank) const;
  // What the rank updates of the matrix, in the flat layout.
  Range PartOf(const Matrix& matrix, int rank) const;
  // Where `values_` has this device's part of the matrix.
  Range Locate(const Matrix& matrix) const;
  void AddOwnPart(const Matrix& matrix, int owner);
  void AddOwnedMatrix(const Matrix& matrix);
  absl::Status Move(const Route& route) const;

  const DeviceContext& context_;
  // The ranks of each set of devices that has one whole state between them.
  std::vector<Range> groups_;
  at::Tensor values_;
  // The ranges of `values_` that this device provides the input for.
  std::vector<Range> inputs_;
  // The matrices that it orthogonalizes, and where each is whole.
  std::vector<Matrix> owned_;
  std::vector<at::Tensor> wholes_;
  std::optional<Orthogonalizer> orthogonalizer_;
  Route to_owners_;
  Route from_owners_;
  Route to_copies_;
};

}  // namespace muster
