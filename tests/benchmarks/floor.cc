// The least that a step of `Linear, ReLU, Linear` with AdamW can cost on two cores: a bare loop
// with no graph, checks or logs. Two threads share the parameters, write their gradients straight
// into flat buffers, meet at a spin barrier, and each sums and updates half in one pass. It has the
// worker's kernels for the products and the update. Prints the time at the end of each block.
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <thread>
#include <vector>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/randn.h>
#include <absl/flags/flag.h>
#include <absl/flags/parse.h>
#include <absl/log/absl_check.h>
#include <absl/time/clock.h>
#include <c10/core/InferenceMode.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "worker/base/allocate.h"
#include "worker/base/range.h"
#include "worker/kernels/cpu_kernels.h"

ABSL_FLAG(int64_t, inputs, 64, "The first width.");
ABSL_FLAG(int64_t, hidden, 128, "The second width.");
ABSL_FLAG(int64_t, outputs, 10, "The third width.");
ABSL_FLAG(int64_t, rows, 4096, "Of random data.");
ABSL_FLAG(int64_t, batch_size, 64, "For both threads together.");
ABSL_FLAG(int64_t, steps, 2400, "In all.");
ABSL_FLAG(int64_t, block, 200, "The steps between two printed times.");
ABSL_FLAG(bool, exchange, false, "The threads also send each other their gradients over TCP.");

// Compiles a plain loop for each width of vector.
#define MUSTER_VECTOR_LOOP __attribute__((target_clones("avx512f", "avx2", "default")))
#include "worker/kernels/blas/sgemm.h"

namespace muster {
namespace {

constexpr int kThreads = 2;

float* Floats(const at::Tensor& values) { return values.mutable_data_ptr<float>(); }

MUSTER_VECTOR_LOOP void AddBiasAndRectify(float* values, const float* bias, int64_t width) {
  for (int64_t at = 0; at < width; ++at) values[at] = std::max(values[at] + bias[at], 0.0F);
}

// Turns a row of products into their gradient, but for a factor that the update applies.
MUSTER_VECTOR_LOOP void ToErrors(float* values, const float* bias, const float* labels,
                                 float* bias_gradient, int64_t width) {
  for (int64_t at = 0; at < width; ++at) {
    values[at] += bias[at] - labels[at];
    bias_gradient[at] += values[at];
  }
}

MUSTER_VECTOR_LOOP void MaskInactive(float* gradient, const float* activations,
                                     float* bias_gradient, int64_t width) {
  for (int64_t at = 0; at < width; ++at) {
    const float passed = gradient[at];
    gradient[at] = activations[at] > 0 ? passed : 0;
    bias_gradient[at] += gradient[at];
  }
}

// A flat buffer with a number for each parameter.
struct Weights {
  const int64_t inputs = absl::GetFlag(FLAGS_inputs);
  const int64_t hidden = absl::GetFlag(FLAGS_hidden);
  const int64_t outputs = absl::GetFlag(FLAGS_outputs);
  const at::Tensor flat =
      AllocateZeros((inputs + 1) * hidden + (hidden + 1) * outputs, at::kFloat, at::kCPU);
  const at::Tensor first = flat.narrow(0, 0, hidden* inputs).view({hidden, inputs});
  const at::Tensor second = flat.narrow(0, first.numel(), outputs* hidden).view({outputs, hidden});
  float* const first_bias = Floats(second) + second.numel();
  float* const second_bias = first_bias + hidden;
};

class SpinBarrier {
 public:
  void Wait() {
    const int64_t all = (arrivals_++ / kThreads + 1) * kThreads;
    while (arrivals_ < all) __builtin_ia32_pause();
  }

 private:
  alignas(64) std::atomic<int64_t> arrivals_ = 0;
};

// The two ends of a connection on loopback.
std::array<int, kThreads> Connect() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* any = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int caller = socket(AF_INET, SOCK_STREAM, 0);
  ABSL_PCHECK(bind(listener, any, size) == 0 && listen(listener, 1) == 0 &&
              getsockname(listener, any, &size) == 0 && connect(caller, any, size) == 0);
  const std::array ends = {caller, accept(listener, nullptr, nullptr)};
  close(listener);
  const int on = 1;
  for (const int end : ends) {
    ABSL_PCHECK(setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
  }
  return ends;
}

// Sends the values, and receives as many bytes into a space that stays in the cache.
void Exchange(int socket, const at::Tensor& values) {
  thread_local std::vector<char> space(256 << 10);
  const auto moved = [](ssize_t result) {
    ABSL_PCHECK(result >= 0 || errno == EAGAIN);
    return std::max<ssize_t>(result, 0);
  };
  const auto* bytes = static_cast<const char*>(values.const_data_ptr());
  const size_t size = values.nbytes();
  for (size_t sent = 0, received = 0; sent < size || received < size;) {
    if (sent < size) {
      sent += moved(send(socket, bytes + sent, std::min(size - sent, space.size()), MSG_DONTWAIT));
    }
    if (received < size) {
      received +=
          moved(recv(socket, space.data(), std::min(size - received, space.size()), MSG_DONTWAIT));
    }
  }
}

class Training {
 public:
  Training() {
    for (const at::Tensor& weight : {parameters_.first, parameters_.second}) {
      const double bound = 1 / std::sqrt(weight.size(1));
      weight.uniform_(-bound, bound);
    }
  }

  double Loss() const {
    const auto bias = [&](const float* start, int64_t size) {
      return parameters_.flat.narrow(0, start - Floats(parameters_.flat), size);
    };
    const int64_t rows = absl::GetFlag(FLAGS_batch_size);
    const at::Tensor hidden = bias(parameters_.first_bias, parameters_.hidden)
                                  .addmm(inputs_.narrow(0, 0, rows), parameters_.first.t());
    const at::Tensor outputs = bias(parameters_.second_bias, parameters_.outputs)
                                   .addmm(hidden.relu(), parameters_.second.t());
    return outputs.sub(labels_.narrow(0, 0, rows)).square().mean().item<double>();
  }

  void Run(int thread) {
    at::init_num_threads();
    at::Context::setFlushDenormal(true);
    const c10::InferenceMode no_autograd;
    const int64_t rows = absl::GetFlag(FLAGS_batch_size) / kThreads;
    Activations activations{at::empty({rows, parameters_.hidden}),
                            at::empty({rows, parameters_.hidden}),
                            at::empty({rows, parameters_.outputs})};
    for (int64_t step = 1; step <= absl::GetFlag(FLAGS_steps); ++step) {
      const int64_t first_row = (step * kThreads + thread) % (inputs_.size(0) / rows) * rows;
      Differentiate(inputs_.narrow(0, first_row, rows), labels_.narrow(0, first_row, rows),
                    activations, gradients_[thread]);
      if (absl::GetFlag(FLAGS_exchange)) Exchange(sockets_[thread], gradients_[thread].flat);
      barrier_.Wait();
      Update(Share(parameters_.flat.numel(), thread, kThreads, kLineFloats), step);
      barrier_.Wait();
      if (thread == 0 && step % absl::GetFlag(FLAGS_block) == 0) {
        std::printf("%.6f\n", absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
      }
    }
  }

 private:
  struct Activations {
    at::Tensor hidden;
    at::Tensor hidden_gradient;
    at::Tensor errors;
  };

  void Differentiate(const at::Tensor& inputs, const at::Tensor& labels, Activations& activations,
                     const Weights& gradient) const {
    auto& [hidden, hidden_gradient, errors] = activations;
    const int64_t rows = inputs.size(0);
    const int64_t wide = parameters_.hidden;
    const int64_t narrow = parameters_.outputs;
    std::fill_n(gradient.first_bias, wide + narrow, 0);

    at::mm_out(hidden, inputs, parameters_.first.t());
    for (int64_t row = 0; row < rows; ++row) {
      AddBiasAndRectify(Floats(hidden) + row * wide, parameters_.first_bias, wide);
    }
    at::mm_out(errors, hidden, parameters_.second.t());
    for (int64_t row = 0; row < rows; ++row) {
      ToErrors(Floats(errors) + row * narrow, parameters_.second_bias,
               Floats(labels) + row * narrow, gradient.second_bias, narrow);
    }
    at::mm_out(hidden_gradient, errors, parameters_.second);
    for (int64_t row = 0; row < rows; ++row) {
      MaskInactive(Floats(hidden_gradient) + row * wide, Floats(hidden) + row * wide,
                   gradient.first_bias, wide);
    }
    at::Tensor of_second = gradient.second;
    at::Tensor of_first = gradient.first;
    at::mm_out(of_second, errors.t(), hidden);
    at::mm_out(of_first, hidden_gradient.t(), inputs);
  }

  void Update(Range range, int64_t step) const {
    const auto start = [&](const Weights& weights) { return Floats(weights.flat) + range.begin; };
    const auto errors = static_cast<double>(absl::GetFlag(FLAGS_batch_size) * parameters_.outputs);
    const std::array<const float*, kThreads> parts = {start(gradients_[0]), start(gradients_[1])};
    kernels::FusedUpdate(
        kernels::CoefficientsFor({.weight_decay = 0.01}, step, 2 / errors),
        {start(parameters_), start(first_moment_), start(second_moment_), range.size()}, parts);
  }

  Weights parameters_;
  Weights first_moment_;
  Weights second_moment_;
  std::array<Weights, kThreads> gradients_;
  at::Tensor inputs_ = at::randn({absl::GetFlag(FLAGS_rows), parameters_.inputs});
  at::Tensor labels_ = at::randn({absl::GetFlag(FLAGS_rows), parameters_.outputs});
  std::array<int, kThreads> sockets_ = Connect();
  SpinBarrier barrier_;
};

}  // namespace
}  // namespace muster

// NOLINTNEXTLINE(bugprone-exception-escape): an exception should end the run.
int main(int argc, char** argv) {
  muster::kernels::OverrideSgemm();
  absl::ParseCommandLine(argc, argv);
  at::set_num_threads(1);
  at::manual_seed(0);
  muster::Training training;
  const double before = training.Loss();
  {
    const std::jthread second([&] { training.Run(1); });
    training.Run(0);
  }
  ABSL_CHECK_LT(training.Loss(), before) << "a floor that does not train proves nothing";
}
