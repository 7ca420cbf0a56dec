// ATen's operators on the simulated GPUs. A call learns the shapes of its results by running the
// CPU's kernel on dummy data, allocates them, and queues that kernel for the real data.
#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/full.h>
#include <c10_cuda.h>
#include <torch/library.h>

#include "tests/simulated_gpu/host_alias.h"
#include "tests/simulated_gpu/torch_device.h"

namespace muster::simulated {
namespace {

using c10::IValue;
using c10::OperatorHandle;
using c10::cuda::Check;
using Stack = std::vector<IValue>;
using Change = std::function<IValue(const at::Tensor&)>;

// Changes each defined tensor, also in lists.
IValue Map(const IValue& value, const Change& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& item : value.toListRef()) list.push_back(Map(item, change));
  return list;
}

Stack Map(Stack values, const Change& change) {
  for (IValue& value : values) value = Map(value, change);
  return values;
}

std::vector<at::Tensor> TensorsIn(const Stack& values) {
  std::vector<at::Tensor> tensors;
  Map(values, [&](const at::Tensor& tensor) { return tensors.emplace_back(tensor); });
  return tensors;
}

at::Tensor EmptyLike(const at::Tensor& tensor, at::Device device) {
  return at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(device));
}

bool IsWritten(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

// As in CUDA's kernels, the CPU may supply indices and single numbers, and nothing else.
at::Device CommonDevice(const c10::FunctionSchema& schema, Stack& arguments) {
  std::set<at::DeviceIndex> gpus;
  bool host_operand = false;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const c10::Argument& declared = schema.arguments()[index];
    if (arguments[index].isDevice()) {
      const at::Device device = std::exchange(arguments[index], at::Device(at::kCPU)).toDevice();
      gpus.insert(device.has_index() ? device.index() : static_cast<at::DeviceIndex>(current_gpu));
    }
    for (const at::Tensor& tensor : TensorsIn({arguments[index]})) {
      const bool may_be_on_host = (tensor.dim() == 0 && !IsWritten(declared)) ||
                                  (declared.name() == "indices" && arguments[index].isList());
      if (tensor.is_cuda()) gpus.insert(tensor.device().index());
      host_operand |= !tensor.is_cuda() && !may_be_on_host;
    }
  }
  TORCH_CHECK(gpus.size() == 1 && !host_operand,
              "Expected all tensors to be on the same device, in ", schema.name());
  return {at::kCUDA, *gpus.begin()};
}

// Whether the host needs the data to know the results, so that a GPU would make it wait.
bool ReadsBack(const OperatorHandle& op, const Stack& arguments) {
  const std::optional<int> indices = op.schema().argumentIndexWithName("indices");
  if (indices && arguments[*indices].isList()) {
    return std::ranges::any_of(TensorsIn({arguments[*indices]}), [](const at::Tensor& index) {
      return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
    });
  }
  return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output);
}

// The CPU has one generator, which serves each GPU's draws in turn.
void CallOnHost(const OperatorHandle& op, Stack& stack, std::optional<at::Generator> draws) {
  const PlainDispatch plain;
  if (!draws) return op.callBoxed(stack);
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  at::Generator shared = at::detail::getDefaultCPUGenerator();
  shared.set_state(draws->get_state());
  op.callBoxed(stack);
  draws->set_state(shared.get_state());
}

// The arguments after a call, and then its results, with tensors that have only their shapes.
Stack Probe(const OperatorHandle& op, const Stack& arguments, const Change& on_host) {
  const PlainDispatch plain;
  Stack all = Map(arguments, [&](const at::Tensor& it) { return it.is_cuda() ? on_host(it) : it; });
  Stack results = all;
  const bool random = op.hasTag(at::Tag::nondeterministic_seeded);
  CallOnHost(op, results, random ? std::optional(at::detail::createCPUGenerator()) : std::nullopt);
  all.insert(all.end(), results.begin(), results.end());
  return Map(all, [](const at::Tensor& tensor) { return EmptyLike(tensor, at::kMeta); });
}

Stack ProbeWithDummies(const OperatorHandle& op, const Stack& arguments) {
  std::ostringstream key;
  key << op.operator_name() << std::hexfloat;
  const Change describe = [&](const at::Tensor& tensor) {
    key << tensor.dtype() << tensor.sizes() << tensor.strides() << tensor.is_cuda()
        << tensor.unsafeGetTensorImpl()->is_wrapped_number();
    return IValue(at::Tensor());
  };
  for (const IValue& argument : arguments) {
    const IValue rest = Map(argument, describe);
    if (TensorsIn({argument}).empty() && !rest.isTensor()) key << rest;
    key << ';';
  }
  thread_local std::map<std::string, Stack> known;
  if (const auto found = known.find(key.str()); found != known.end()) return found->second;

  const auto filled_with = [&](int number) {
    return Probe(op, arguments, [&](const at::Tensor& tensor) {
      return at::full({ExtentOf(tensor)}, number, tensor.dtype())
          .as_strided(tensor.sizes(), tensor.strides());
    });
  };
  // Zero is a valid index, and one is a valid divisor or weight.
  try {
    return known[key.str()] = filled_with(0);
  } catch (const std::exception&) {
    return known[key.str()] = filled_with(1);
  }
}

// Resizes the `out` arguments, and returns the results, of which the new ones are also in `fresh`.
Stack AllocateResults(const c10::FunctionSchema& schema, const Stack& arguments,
                      const Stack& probed, at::Device device, std::vector<size_t>& fresh) {
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (!IsWritten(schema.arguments()[index]) || !arguments[index].isTensor()) continue;
    const at::Tensor& out = arguments[index].toTensor();
    if (out.defined()) out.resize_(probed[index].toTensor().sizes());
  }
  Stack results;
  for (const c10::Argument& declared : schema.returns()) {
    const auto same = std::ranges::find_if(schema.arguments(), [&](const c10::Argument& argument) {
      return IsWritten(argument) && IsWritten(declared) &&
             *argument.alias_info() == *declared.alias_info();
    });
    if (same != schema.arguments().end()) {
      results.push_back(arguments[same - schema.arguments().begin()]);
      continue;
    }
    fresh.push_back(results.size());
    results.push_back(Map(probed[arguments.size() + results.size()],
                          [&](const at::Tensor& shape) { return EmptyLike(shape, device); }));
  }
  return results;
}

Stack Select(const Stack& values, const std::vector<size_t>& places) {
  Stack selected;
  for (const size_t place : places) selected.push_back(values[place]);
  return selected;
}

void LaunchOperator(const OperatorHandle& op, Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  Stack arguments = torch::jit::pop(*stack, schema.arguments().size());
  const at::Device device = CommonDevice(schema, arguments);
  Stream* stream = CurrentStream(device.index());
  // cuBLAS has errors of its own, which do not say that the context is ruined.
  TORCH_CHECK(StickyError(stream->gpu) == cudaSuccess || !schema.name().ends_with("mm"),
              "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`");
  std::optional<at::Generator> draws;
  if (op.hasTag(at::Tag::nondeterministic_seeded)) {
    Check(RefuseInCapture(stream));
    draws = CurrentDraws(stream->gpu);
  }

  const PlainDispatch plain;
  const Stack probed = ReadsBack(op, arguments)
                           ? Probe(op, arguments, [](const at::Tensor& it) { return it.cpu(); })
                           : ProbeWithDummies(op, arguments);
  std::vector<size_t> fresh;
  const Stack results = AllocateResults(schema, arguments, probed, device, fresh);
  stack->insert(stack->end(), results.begin(), results.end());
  if (!results.empty() && TensorsIn(results).empty()) return;

  const Change on_host = [&](const at::Tensor& tensor) {
    if (tensor.is_cuda()) return HostAlias(tensor, stream);
    return tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor : tensor.clone();
  };
  Check(Launch(stream, [op, draws, fresh, inputs = Map(arguments, on_host),
                        outputs = TensorsIn(Map(Select(results, fresh), on_host))] {
    const PlainDispatch plain_here;
    Stack values = inputs;
    CallOnHost(op, values, draws);
    const std::vector<at::Tensor> computed = TensorsIn(Select(values, fresh));
    for (size_t index = 0; index < outputs.size(); ++index)
      outputs[index].copy_(computed.at(index));
  }));
}

// The CPU's kernel for a view touches no data.
void MakeView(const OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

bool IsView(const OperatorHandle& op) {
  const std::vector<c10::Argument>& returns = op.schema().returns();
  return op.hasTag(at::Tag::inplace_view) || op.schema().name() == "aten::is_set_to" ||
         (!returns.empty() && returns[0].alias_info() != nullptr && !IsWritten(returns[0]));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  const std::set<std::string> in_torch_memory = {"aten::empty.memory_format", "aten::empty_strided",
                                                 "aten::resize_"};
  // ATen would cut these into operators that only CUDA has.
  const std::set<std::string> whole = {"aten::convolution", "aten::convolution_backward"};
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::string text = c10::toString(name);
    const std::optional<OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" || in_torch_memory.contains(text)) continue;
    if (!op->hasKernelForDispatchKey(c10::DispatchKey::CPU) && !whole.contains(text)) continue;
    library.impl(text.c_str(), IsView(*op)
                                   ? torch::CppFunction::makeFromBoxedFunction<MakeView>()
                                   : torch::CppFunction::makeFromBoxedFunction<LaunchOperator>());
  }
}

}  // namespace muster::simulated
