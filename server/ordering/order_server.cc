#include "server/ordering/order_server.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "common/base/status.h"
#include "common/spec/job_spec.h"

namespace muster {
namespace {

using protocol::v1::Chunk;

constexpr absl::Duration kPollInterval = absl::Milliseconds(50);

absl::Status NotOpen() { return absl::AbortedError("the order server has no such scan"); }

}  // namespace

// One epoch of one lane, with the chunks of the steps that are not whole yet.
struct OpenLane {
  struct Step {
    int64_t rows = 0;
    std::vector<Chunk> chunks;
  };

  absl::Status Check(const Chunk& chunk) const {
    const LaneShape& shape = scanner.shape();
    const bool inside = chunk.step() < StepsPerEpoch(shape) && chunk.first() >= 0 &&
                        chunk.rows() > 0 &&
                        chunk.rows() <= RowsInStep(shape, chunk.step()) - chunk.first();
    const auto bytes = [&] {
      return UnitsOf(shape, chunk.step(), chunk.first(), chunk.rows()).size() * shape.length() *
             sizeof(float);
    };
    if (inside && (chunk.values().empty() || chunk.values().size() == bytes())) {
      return absl::OkStatus();
    }
    return Invalid("a chunk does not fit step ", chunk.step());
  }

  void Add(const Chunk& chunk) {
    Step& step = queue[chunk.step()];
    if (std::ranges::count(step.chunks, chunk.first(), &Chunk::first) > 0) return;
    step.chunks.push_back(chunk);
    step.rows += chunk.rows();
    queued_bytes += std::ssize(chunk.values());
    while (!queue.empty() && queue.begin()->first == scanner.steps() &&
           queue.begin()->second.rows >= RowsInStep(scanner.shape(), scanner.steps())) {
      ScanNext();
    }
  }

  void ScanNext() {
    const auto step = queue.extract(scanner.steps());
    const std::span<const Chunk> chunks = step ? step.mapped().chunks : std::span<const Chunk>();
    for (const Chunk& chunk : chunks) queued_bytes -= std::ssize(chunk.values());
    scanner.Step(chunks);
    squares.reset();
  }

  Scanner scanner;
  int64_t generation = 0;
  int64_t epoch = 0;
  uint32_t lineage = 0;
  std::map<int64_t, Step> queue;
  int64_t queued_bytes = 0;
  // Of the scanner, once somebody has asked.
  std::optional<double> squares;
};

struct OrderServer::Job {
  // Null unless it is open in that generation.
  OpenLane* Find(int lane, int64_t generation) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const auto found = lanes.find(lane);
    return found != lanes.end() && found->second.generation == generation ? &found->second
                                                                          : nullptr;
  }

  // Returns null if the lane closes, or the caller leaves, before it is ready.
  OpenLane* Await(int lane, int64_t generation, absl::FunctionRef<bool(const OpenLane&)> ready,
                  const Abandoned& abandoned) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const auto settled = [&] {
      mutex.AssertHeld();
      const OpenLane* open = Find(lane, generation);
      return open == nullptr || ready(*open);
    };
    while (!settled()) {
      if (abandoned()) return nullptr;
      mutex.AwaitWithTimeout(absl::Condition(&settled), kPollInterval);
    }
    return Find(lane, generation);
  }

  absl::Mutex mutex;
  std::map<int, OpenLane> lanes ABSL_GUARDED_BY(mutex);
  // What each lane was before, since the worker that ended an epoch may die before it tells anyone.
  std::map<int, OpenLane> replaced ABSL_GUARDED_BY(mutex);
};

absl::StatusOr<std::shared_ptr<OrderServer::Job>> OrderServer::Find(const std::string& job_uid,
                                                                    bool create) {
  const absl::MutexLock lock(mutex_);
  if (create && !jobs_.contains(job_uid)) jobs_[job_uid] = std::make_shared<Job>();
  const auto found = jobs_.find(job_uid);
  if (found == jobs_.end()) return NotOpen();
  return found->second;
}

void OrderServer::ForgetEndedJobs() {
  const absl::MutexLock lock(mutex_);
  std::erase_if(jobs_, [&](const auto& entry) { return !generation_(entry.first); });
}

absl::Status OrderServer::Open(const protocol::v1::OpenRequest& request,
                               const stored::v1::Scan& scan) {
  const protocol::v1::LaneKey& key = request.key();
  if (key.generation() < 1 || generation_(key.job_uid()) != key.generation()) return NotOpen();
  MUSTER_ASSIGN_OR_RETURN(Scanner given, Scanner::Resume(request.shape(), scan));
  if (key.lane() < 0 || key.lane() >= kMaxPartitions ||
      request.steps() > StepsPerEpoch(given.shape())) {
    return Invalid("lane ", key.lane(), " has no step ", request.steps());
  }
  MUSTER_ASSIGN_OR_RETURN(const auto job, Find(key.job_uid(), /*create=*/true));

  const absl::MutexLock lock(job->mutex);
  auto own = job->lanes.find(key.lane());
  if (own != job->lanes.end() && own->second.generation > key.generation()) return NotOpen();
  // Its own scan may be past the job's step. Steps that are done again then count once.
  const auto will_do = [&](const OpenLane& known) {
    return known.epoch == request.epoch() && known.lineage == request.lineage() &&
           known.scanner.steps() >= given.steps();
  };
  if (own == job->lanes.end() || !will_do(own->second)) {
    auto before = job->replaced.extract(key.lane());
    job->replaced.insert(job->lanes.extract(key.lane()));
    own = before && will_do(before.mapped())
              ? job->lanes.insert(std::move(before)).position
              : job->lanes.emplace(key.lane(), OpenLane{.scanner = std::move(given)}).first;
  }
  OpenLane& lane = own->second;
  lane.generation = key.generation();
  lane.epoch = request.epoch();
  lane.lineage = request.lineage();
  while (lane.scanner.steps() < request.steps()) lane.ScanNext();
  // The new generation may cut its steps elsewhere.
  lane.queue.clear();
  lane.queued_bytes = 0;
  return absl::OkStatus();
}

absl::StatusOr<double> OrderServer::Feed(const protocol::v1::FeedRequest& request,
                                         const Abandoned& abandoned) {
  MUSTER_ASSIGN_OR_RETURN(const auto job, Find(request.job_uid(), /*create=*/false));
  const absl::MutexLock lock(job->mutex);
  for (const Chunk& chunk : request.chunks()) {
    const auto has_room = [&](const OpenLane& lane) {
      return chunk.step() <= lane.scanner.steps() || lane.queued_bytes < kMaxQueuedBytes;
    };
    OpenLane* lane = job->Await(chunk.lane(), request.generation(), has_room, abandoned);
    if (lane == nullptr) return NotOpen();
    if (chunk.epoch() != lane->epoch || chunk.step() < lane->scanner.steps()) continue;
    MUSTER_RETURN_IF_ERROR(lane->Check(chunk));
    lane->Add(chunk);
  }
  double squares = 0;
  for (OpenLane& lane : job->lanes | std::views::values) {
    if (!lane.squares) lane.squares = lane.scanner.SumOfSquares();
    squares += *lane.squares;
  }
  return std::sqrt(squares);
}

absl::StatusOr<stored::v1::Scan> OrderServer::Collect(const protocol::v1::CollectRequest& request,
                                                      const Abandoned& abandoned) {
  const protocol::v1::LaneKey& key = request.key();
  MUSTER_ASSIGN_OR_RETURN(const auto job, Find(key.job_uid(), /*create=*/false));
  const absl::MutexLock lock(job->mutex);
  const auto passed = [&](const OpenLane& lane) { return lane.scanner.steps() >= request.steps(); };
  const OpenLane* lane = job->Await(key.lane(), key.generation(), passed, abandoned);
  if (lane == nullptr) return NotOpen();
  return lane->scanner.Save();
}

}  // namespace muster
