// ATen has one CPU generator for the whole process, and operators such as dropout take no other.
// So the operators that draw the numbers are intercepted, and handed the thread's own.
#include "worker/model/executor/keyed_random.h"

#include <algorithm>
#include <mutex>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "common/base/random.h"

namespace muster {
namespace {

thread_local std::optional<at::Generator> thread_generator;
thread_local RandomKey thread_key;

// Fills each row with ones at the rate `keep`, and otherwise zeros.
void DrawByRow(const at::Tensor& mask, double keep, RandomKey key) {
  if (mask.numel() == 0) return;
  const bool direct = mask.is_contiguous() && mask.scalar_type() == at::kFloat;
  const at::Tensor drawn = direct ? mask : at::empty(mask.sizes(), at::kFloat);
  auto* const values = drawn.mutable_data_ptr<float>();
  const int64_t width = mask.numel() / mask.size(0);
  const auto bound = static_cast<uint64_t>(keep * 0x1p32);
  constexpr int64_t kValuesPerThread = 1 << 15;
  at::parallel_for(0, mask.size(0), kValuesPerThread / width + 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      Random random(RandomUse::kRow, {key.seed, static_cast<uint64_t>(*key.first_row + row)});
      float* const out = values + (row * width);
      for (int64_t index = 0; index < width; index += 2) {
        const uint64_t bits = random.Next();
        out[std::min(index + 1, width - 1)] = static_cast<float>(bits >> 32 < bound);
        out[index] = static_cast<float>(static_cast<uint32_t>(bits) < bound);
      }
    }
  });
  if (!direct) mask.copy_(drawn);
}

void DrawFromThread(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  if (thread_key.first_row && schema.name() == "aten::bernoulli_" &&
      schema.overload_name() == "float") {
    // The arguments are the mask, which is also the result, the rate and the generator.
    const auto arguments = torch::jit::last(*stack, 3);
    DrawByRow(arguments[0].toTensor(), arguments[1].toDouble(), thread_key);
    torch::jit::drop(*stack, 2);
    return;
  }
  const std::optional<int> index = schema.argumentIndexWithName("generator");
  if (thread_generator && index) {
    c10::IValue& generator = (*stack)[stack->size() - schema.arguments().size() + *index];
    if (generator.isNone()) generator = *thread_generator;
  }
  constexpr c10::DispatchKeySet kLater(c10::DispatchKeySet::FULL_AFTER,
                                       c10::DispatchKey::BackendSelect);
  op.redispatchBoxed(keys & kLater, stack);
}

// Every call passes BackendSelect, where only the factory functions have a kernel of their own.
// Those call other operators to fill their tensors.
torch::Library Intercept() {
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect, __FILE__,
                         __LINE__);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (op && name.getNamespace() == "aten" && op->schema().argumentIndexWithName("generator") &&
        !op->hasKernelForDispatchKey(c10::DispatchKey::BackendSelect)) {
      library.impl(c10::toString(name).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<DrawFromThread>());
    }
  }
  return library;
}

// Before any thread can be dispatching.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const torch::Library kInterception = Intercept();

}  // namespace

void SeedThread(at::Device device, const RandomKey& key) {
  thread_key = key;
  if (device.is_cpu()) {
    if (!thread_generator) thread_generator = at::detail::createCPUGenerator();
    thread_generator->set_current_seed(key.seed);
    return;
  }
  // Each GPU has a generator, and one thread.
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(key.seed);
}

}  // namespace muster
