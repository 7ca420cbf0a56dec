#include "worker/averaging/crew.h"

#include <algorithm>
#include <ranges>

#include "worker/base/catch_errors.h"
#include "worker/base/slice.h"

namespace muster {

Crew::Crew(const RoundContext* context, const TrainingState* shared)
    : context_(context),
      shared_(shared),
      trainers_(std::clamp(context->member().partitions_size(), 1, context->member().devices())) {
  for (int index = 1; index < size(); ++index) threads_.emplace_back(&context->backend, index);
}

absl::Status Crew::Run(const Work& work) {
  const auto run = [&](int index) {
    std::unique_ptr<Trainer>& trainer = trainers_[index];
    if (trainer == nullptr) trainer = std::make_unique<Trainer>(context_, *shared_, index);
    return work(*trainer, index);
  };
  for (int index = 1; index < size(); ++index) {
    threads_[index - 1].Post([&run, index] { return run(index); });
  }
  absl::Status status = CatchErrors([&] { return run(0); });
  for (CommThread& thread : threads_) status.Update(thread.AwaitAll());
  return status;
}

const at::Tensor& Crew::SumMessages(Range range) {
  const at::Tensor& sum = trainers_.front()->message();
  for (const std::unique_ptr<Trainer>& trainer : trainers_ | std::views::drop(1)) {
    Slice(sum, range).add_(Slice(trainer->message(), range).to(sum.device()));
  }
  return sum;
}

}  // namespace muster
