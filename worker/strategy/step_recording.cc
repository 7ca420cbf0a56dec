#include "worker/strategy/step_recording.h"

#include <algorithm>

namespace muster {
namespace {

// Enough to outlast the first steps, in which libraries set themselves up.
constexpr int kIdleStepsBeforeRecording = 4;

}  // namespace

StepRecording::StepRecording(StepQueue* queue, Backpropagation passes, const TensorsByName* tensors,
                             at::Tensor gradient)
    : queue_(queue),
      passes_(passes),
      tensors_(tensors),
      gradient_(std::move(gradient)),
      // A replay would draw the recorded step's numbers again.
      may_record_(std::ranges::none_of(passes.layout.graph().nodes, &Node::DrawsRandomNumbers)) {}

void StepRecording::Observe(const StepQueue::Outcome& outcome) {
  idle_steps_ = outcome.was_ready ? std::min(idle_steps_ + 1, kIdleStepsBeforeRecording) : 0;
}

bool StepRecording::ReplayPasses() {
  Feeder& feeder = passes_.feeder;
  if (feeder.passes() != 1 || !(may_record_ || in_use())) return false;
  Shape shape{.rows = feeder.own_rows().size(), .share = feeder.share()};
  for (const at::Tensor& input : feeder.BeginPass(0))
    shape.inputs.push_back(input.const_data_ptr());
  if (may_record_ && idle_steps_ == kIdleStepsBeforeRecording && feeder.step_is_full()) {
    shape_ = shape;
    Record();
  }
  if (!in_use() || shape != shape_) return false;
  replay_();
  return true;
}

void StepRecording::QueueEpilogue(const std::function<void()>& work) {
  if (!in_use()) return work();
  if (!epilogue_) epilogue_ = queue_->Record(work);
  if (!epilogue_) epilogue_ = work;
  epilogue_();
}

void StepRecording::Record() {
  may_record_ = false;
  executor_.emplace(passes_.layout.graph(), *tensors_, passes_.layout.Views(gradient_),
                    passes_.feeder.TrainingOptions());
  replay_ = queue_->Record([this] { passes_.Run(*executor_, [](int /*layer*/) {}); });
  if (!in_use()) executor_.reset();
}

}  // namespace muster
