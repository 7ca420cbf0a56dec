// The simulated GPUs' streams. Nothing runs until a thread waits for it, and then that thread runs
// it. Of the work that it needs, it first runs what the latest event wait asks for. So work that is
// not properly ordered runs in the wrong order, every time.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

namespace muster::simulated {

inline constexpr int kGpus = 4;
inline thread_local int current_gpu = 0;

// An exception is a device-side assert. Work must not make CUDA calls.
using Work = std::function<void()>;

// The moment when a stream has done its first `position` items. With no stream it is in the past.
struct Point {
  Stream* stream = nullptr;
  uint64_t position = 0;
};

struct Graph {
  std::vector<Work> work;
  bool invalid = false;
};

// All but `gpu` and `capture` is for streams.cc.
struct Stream {
  struct Wait {
    uint64_t position;
    Point source;
  };

  int gpu;
  // Gets the work in place of the stream, during a capture.
  Graph* capture = nullptr;
  std::deque<Work> pending;
  std::deque<Wait> waits;
  uint64_t queued = 0;
  uint64_t done = 0;
  bool running = false;
};

// Ends the process, for a misuse whose effect on hardware would be undefined.
[[noreturn]] void Misuse(const std::string& what);

// Streams last as long as the process.
Stream* NewStream(int gpu);
Stream* Resolve(cudaStream_t handle, int gpu = current_gpu);

// The error that has ruined the GPU's context, if any. Such a GPU drops all of its work.
cudaError_t StickyError(int gpu);
void Ruin(int gpu, cudaError_t error);

// A launch needs this lock, and an allocation holds it while it waits.
std::recursive_mutex& DriverLock();
// What an allocation may do on hardware: it waits for all GPUs, and no thread launches meanwhile.
void WaitAsAllocation();

// Launch is Enqueue as the host calls it: behind the driver's lock, and failing if ruined.
void Enqueue(Stream* stream, Work work);
cudaError_t Launch(Stream* stream, Work work);
Point End(Stream* stream);
// Makes the stream's later work wait for `source`.
void WaitFor(Stream* stream, Point source);
bool IsReached(Point point);
// Whether `later` cannot be reached before `earlier` is.
bool Precedes(Point earlier, Point later);
// Runs all that the point needs.
void Reach(Point point);
// For a call that a capture does not allow: it fails, and invalidates the capture.
cudaError_t RefuseInCapture(Stream* stream);
cudaError_t Synchronize(Stream* stream);
cudaError_t SynchronizeGpu(int gpu);

}  // namespace muster::simulated
