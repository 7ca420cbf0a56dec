#include "tests/simulated_gpu/streams.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <ranges>

namespace muster::simulated {
namespace {

// Never destroyed, since detached threads may outlive main.
struct Machine {
  Machine() {
    for (int gpu = 0; gpu < kGpus; ++gpu) streams.push_back(new Stream{gpu});
  }

  std::mutex mutex;
  std::condition_variable progressed;
  // The default streams come first.
  std::vector<Stream*> streams;
  std::array<std::atomic<cudaError_t>, kGpus> errors{};
  std::recursive_mutex driver;
};

Machine& TheMachine() {
  static auto* machine = new Machine;
  return *machine;
}

// This and the next need the machine's lock.
bool IsPast(Point point) { return point.stream == nullptr || point.stream->done >= point.position; }

bool MustPrecede(Point earlier, Point later) {
  if (later.stream == earlier.stream) return later.position >= earlier.position;
  return !IsPast(later) && std::ranges::any_of(later.stream->waits, [&](const Stream::Wait& wait) {
    return wait.position <= later.position && MustPrecede(earlier, wait.source);
  });
}

void Execute(int gpu, const Work& work) {
  try {
    if (work && StickyError(gpu) == cudaSuccess) work();
  } catch (const std::exception& error) {
    const std::string text = error.what();
    std::fprintf(stderr, "cuda:%d: Assertion failed: %s\n", gpu,
                 text.substr(0, text.find('\n')).c_str());
    Ruin(gpu, cudaErrorAssert);
  }
}

std::vector<Stream*> AllStreams() {
  const std::scoped_lock lock(TheMachine().mutex);
  return TheMachine().streams;
}

}  // namespace

void Misuse(const std::string& what) {
  std::fprintf(stderr, "misuse of the simulated GPU: %s\n", what.c_str());
  std::abort();
}

Stream* NewStream(int gpu) {
  const std::scoped_lock lock(TheMachine().mutex);
  return TheMachine().streams.emplace_back(new Stream{gpu});
}

Stream* Resolve(cudaStream_t handle, int gpu) {
  const std::scoped_lock lock(TheMachine().mutex);
  return handle != nullptr ? handle : TheMachine().streams.at(gpu);
}

cudaError_t StickyError(int gpu) { return TheMachine().errors.at(gpu); }

void Ruin(int gpu, cudaError_t error) {
  cudaError_t none = cudaSuccess;
  TheMachine().errors.at(gpu).compare_exchange_strong(none, error);
}

std::recursive_mutex& DriverLock() { return TheMachine().driver; }

void WaitAsAllocation() {
  // For tests that run several workers in one process, which the product never does.
  static const bool kWaits = std::getenv("MUSTER_SIMULATED_ALLOCATION_NEVER_WAITS") == nullptr;
  if (!kWaits) return;
  const std::scoped_lock lock(DriverLock());
  for (int gpu = 0; gpu < kGpus; ++gpu) SynchronizeGpu(gpu);
}

void Enqueue(Stream* stream, Work work) {
  const std::scoped_lock lock(TheMachine().mutex);
  if (stream->capture != nullptr) return stream->capture->work.push_back(std::move(work));
  stream->pending.push_back(std::move(work));
  ++stream->queued;
}

cudaError_t Launch(Stream* stream, Work work) {
  const std::scoped_lock lock(DriverLock());
  if (const cudaError_t error = StickyError(stream->gpu)) return error;
  if (stream->capture != nullptr && stream->capture->invalid)
    return cudaErrorStreamCaptureInvalidated;
  Enqueue(stream, std::move(work));
  return cudaSuccess;
}

Point End(Stream* stream) {
  const std::scoped_lock lock(TheMachine().mutex);
  return {stream, stream->queued};
}

void WaitFor(Stream* stream, Point source) {
  const std::scoped_lock lock(TheMachine().mutex);
  if (source.stream == stream || IsPast(source)) return;
  stream->pending.emplace_back();
  stream->waits.push_back({++stream->queued, source});
}

bool IsReached(Point point) {
  const std::scoped_lock lock(TheMachine().mutex);
  return IsPast(point);
}

bool Precedes(Point earlier, Point later) {
  const std::scoped_lock lock(TheMachine().mutex);
  return IsPast(earlier) || MustPrecede(earlier, later);
}

void Reach(Point point) {
  std::unique_lock lock(TheMachine().mutex);
  if (IsPast(point)) return;
  Stream& stream = *point.stream;
  const std::deque<Stream::Wait> waits = stream.waits;
  lock.unlock();
  for (const Stream::Wait& wait : waits | std::views::reverse) {
    if (wait.position <= point.position) Reach(wait.source);
  }

  lock.lock();
  while (true) {
    TheMachine().progressed.wait(lock, [&] { return IsPast(point) || !stream.running; });
    if (IsPast(point)) return;
    stream.running = true;
    const Work work = std::move(stream.pending.front());
    stream.pending.pop_front();
    lock.unlock();
    Execute(stream.gpu, work);
    lock.lock();
    stream.running = false;
    ++stream.done;
    if (!stream.waits.empty() && stream.waits.front().position == stream.done)
      stream.waits.pop_front();
    TheMachine().progressed.notify_all();
  }
}

cudaError_t RefuseInCapture(Stream* stream) {
  if (stream->capture == nullptr) return cudaSuccess;
  stream->capture->invalid = true;
  return cudaErrorStreamCaptureUnsupported;
}

cudaError_t Synchronize(Stream* stream) {
  if (const cudaError_t error = RefuseInCapture(stream)) return error;
  Reach(End(stream));
  return StickyError(stream->gpu);
}

cudaError_t SynchronizeGpu(int gpu) {
  // The default stream is last, since the others are the likelier to lack a wait for it.
  for (Stream* stream : AllStreams() | std::views::reverse) {
    if (stream->gpu == gpu) Reach(End(stream));
  }
  return StickyError(gpu);
}

}  // namespace muster::simulated
