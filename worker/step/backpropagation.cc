#include "worker/step/backpropagation.h"

namespace muster {

void Backpropagation::Run(Executor& executor, absl::FunctionRef<void(int layer)> on_layer) const {
  const auto finish = [&](int layer) {
    for (const FlatLayout::Entry& entry : layout.EntriesOf(layer)) {
      executor.FinishGradient(entry.tensor);
    }
    on_layer(layer);
  };
  trailer.Begin();
  executor.BeginStep();
  for (int pass = 0; pass < batcher.passes(); ++pass) {
    if (batcher.StartsNextShare(pass)) trailer.EndShare(executor, batcher.ShareOf(pass - 1));
    executor.Forward(batcher.BeginPass(pass), batcher.KeyOf(pass));
    trailer.AddLoss(executor.outputs(), batcher.batch(), host);
    for (int layer = executor.layers() - 1; layer >= 0; --layer) {
      executor.BackwardLayer(layer);
      if (pass + 1 == batcher.passes()) finish(layer);
    }
    batcher.EndPass();
  }
  for (int layer = executor.layers() - 1; layer >= 0 && batcher.passes() == 0; --layer)
    finish(layer);
  trailer.End(executor.buffers(), batcher.last_share());
}

}  // namespace muster
