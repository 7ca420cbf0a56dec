#include "worker/step/step_recording.h"

#include <algorithm>

namespace muster {
namespace {

// Enough to outlast the first steps, in which libraries set themselves up.
constexpr int kIdleStepsBeforeRecording = 4;

}  // namespace

StepRecording::StepRecording(StepQueue* queue, Backpropagation passes, const TensorsByName* tensors,
                             const GradientSum* sum)
    : queue_(queue),
      passes_(passes),
      tensors_(tensors),
      sum_(sum),
      // A replay would draw the recorded step's numbers again.
      may_record_(std::ranges::none_of(passes.layout.graph().nodes, &Node::DrawsRandomNumbers)) {}

void StepRecording::Observe(const StepQueue::Outcome& outcome) {
  idle_steps_ = outcome.was_ready ? std::min(idle_steps_ + 1, kIdleStepsBeforeRecording) : 0;
}

bool StepRecording::ReplayPasses(absl::FunctionRef<void(int layer)> on_layer) {
  MicroBatcher& batcher = passes_.batcher;
  if (batcher.passes() != 1 || !(may_record_ || in_use())) return false;
  Shape shape{.rows = batcher.own_rows().size(), .share = batcher.last_share()};
  for (const at::Tensor& input : batcher.BeginPass(0))
    shape.inputs.push_back(input.const_data_ptr());
  if (may_record_ && idle_steps_ == kIdleStepsBeforeRecording && batcher.step_is_full()) {
    shape_ = shape;
    Record();
  }
  if (!in_use() || shape != shape_) return false;
  // A layer is finished once the part that ends its bucket, or else the last part, is queued.
  int unfinished = executor_->layers();
  auto replay = replays_.begin();
  const auto replay_down_to = [&](int layer) {
    (*replay++)();
    while (unfinished > layer) on_layer(--unfinished);
  };
  for (int layer = executor_->layers() - 1; layer >= 0; --layer) {
    if (sum_->EndsBucket(layer)) replay_down_to(layer);
  }
  replay_down_to(0);
  return true;
}

void StepRecording::QueueEpilogue(const std::function<void()>& work) {
  if (!in_use()) return work();
  if (!epilogue_) {
    const StepQueue::Replays whole = queue_->Record([&](auto /*cut*/) { work(); });
    epilogue_ = whole.empty() ? work : whole.front();
  }
  epilogue_();
}

void StepRecording::Record() {
  may_record_ = false;
  executor_.emplace(passes_.layout.graph(), *tensors_, passes_.layout.Views(sum_->gradient()),
                    passes_.batcher.TrainingOptions());
  replays_ = queue_->Record([this](absl::FunctionRef<void()> cut) {
    passes_.Run(*executor_, [&](int layer) {
      if (sum_->EndsBucket(layer)) cut();
    });
  });
  if (!in_use()) executor_.reset();
}

}  // namespace muster
