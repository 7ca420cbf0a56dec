// ATen has one CPU generator for the whole process, and operators such as dropout take no other.
// So the operators that draw the numbers are intercepted, and handed the thread's own.
#include "worker/executor/keyed_random.h"

#include <mutex>
#include <optional>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace muster {
namespace {

thread_local std::optional<at::Generator> thread_generator;

void DrawFromThread(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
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

void SeedThread(at::Device device, uint64_t seed) {
  if (device.is_cpu()) {
    if (!thread_generator) thread_generator = at::detail::createCPUGenerator();
    thread_generator->set_current_seed(seed);
    return;
  }
  // Each GPU has a generator, and one thread.
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(seed);
}

}  // namespace muster
