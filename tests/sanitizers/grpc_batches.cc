// Tells ThreadSanitizer that a batch of gRPC operations starts, completes and is picked up in that
// order. In between, gRPC may pass it to another thread through atomics that are not instrumented.
#include <utility>

#include <absl/status/status.h>
#include <grpc/grpc.h>
#include <sanitizer/tsan_interface.h>

#include "tests/sanitizers/hidden.h"

using muster::Hidden;

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static auto* const hidden = Hidden<decltype(grpc_call_start_batch)>();
  if (tag != nullptr) __tsan_release(tag);
  return hidden(call, ops, nops, tag, reserved);
}

// No installed header declares these two.
struct grpc_cq_completion;

void grpc_cq_end_op(grpc_completion_queue* queue, void* tag, absl::Status error,
                    void (*done)(void*, grpc_cq_completion*), void* done_argument,
                    grpc_cq_completion* storage, bool internal) {
  static auto* const hidden = Hidden<decltype(grpc_cq_end_op)>();
  if (tag != nullptr) {
    __tsan_acquire(tag);
    __tsan_release(tag);
  }
  hidden(queue, tag, std::move(error), done, done_argument, storage, internal);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline,
                                      void* reserved) {
  static auto* const hidden = Hidden<decltype(grpc_completion_queue_next)>();
  const grpc_event event = hidden(cq, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE && event.tag != nullptr) __tsan_acquire(event.tag);
  return event;
}
