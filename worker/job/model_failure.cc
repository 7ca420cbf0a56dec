#include "worker/job/model_failure.h"

#include <vector>

#include <absl/log/absl_log.h>

#include "worker/base/catch_errors.h"
#include "worker/job/faulty_rows.h"
#include "worker/step/micro_batcher.h"

namespace muster {
namespace {

// More than a message lists.
constexpr size_t kEnoughFailingRows = 100;

std::vector<int64_t> RowsThatFailAlone(const DeviceContext& context,
                                       std::span<const int64_t> rows) {
  Evaluator evaluator(context, context.state.tensors());
  Batch batch(context.workload.data.train.get(), context.device());
  std::vector<int64_t> failing;
  for (size_t at = 0; at < rows.size() && failing.size() < kEnoughFailingRows; ++at) {
    const absl::Status status = CatchErrors([&] {
      batch.Gather(rows.subspan(at, 1));
      return evaluator.Forward(&batch, /*random_key=*/0);
    });
    if (!status.ok()) failing.push_back(rows[at]);
  }
  return failing;
}

// Whatever goes wrong in here must not hide the model's own error.
std::string NameFailingRows(const DeviceContext& context, int64_t step) {
  std::vector<int64_t> rows;
  CatchErrors([&] {
    MicroBatcher batcher(&context);
    batcher.Prepare(step);
    rows.assign(batcher.own_rows().begin(), batcher.own_rows().end());
    // A device cannot run a sharded model on its own, and a GPU may still have work queued.
    if (context.shards != nullptr || !context.device().is_cpu()) return absl::OkStatus();
    if (std::vector<int64_t> failing = RowsThatFailAlone(context, rows); !failing.empty()) {
      rows = std::move(failing);
    }
    return absl::OkStatus();
  }).IgnoreError();
  return NameRowsOfFailure(context.workload, rows);
}

}  // namespace

std::string NameRowsOfFailure(const Workload& workload, std::span<const int64_t> rows) {
  if (rows.empty()) return "";
  std::string text = (rows.size() == 1 ? ", in row " : ", in rows ") + ListRows(workload, rows);
  if (!workload.spec.data().has_private_()) return text;
  ABSL_LOG(WARNING) << "the model failed" << text;
  return "";
}

absl::StatusOr<StepResult> StepOrNameRows(const DeviceContext& context, StepEngine& engine,
                                          const StepRequest& request, NextRequest next) {
  try {
    return engine.Step(request, next);
  } catch (const ModelError& error) {
    throw ModelError(absl::StrCat(error.what(), "; in step ", request.step,
                                  NameFailingRows(context, request.step)));
  }
}

}  // namespace muster
