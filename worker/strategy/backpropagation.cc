#include "worker/strategy/backpropagation.h"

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
  for (int pass = 0; pass < feeder.passes(); ++pass) {
    if (feeder.StartsNextShare(pass)) trailer.EndShare(executor, feeder.ShareOf(pass - 1));
    executor.Forward(feeder.BeginPass(pass), feeder.KeyOf(pass));
    trailer.AddLoss(executor.outputs(), feeder.batch(), host);
    for (int layer = executor.layers() - 1; layer >= 0; --layer) {
      executor.BackwardLayer(layer);
      if (pass + 1 == feeder.passes()) finish(layer);
    }
    feeder.EndPass();
  }
  for (int layer = executor.layers() - 1; layer >= 0 && feeder.passes() == 0; --layer)
    finish(layer);
  trailer.End(executor.buffers(), feeder.last_share());
}

}  // namespace muster
