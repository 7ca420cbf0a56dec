// NCCL's API on the simulated GPUs. In a collective, each rank sends each other what that needs.
#include <nccl.h>

#include <algorithm>
#include <array>
#include <format>
#include <random>
#include <ranges>
#include <utility>

#include <c10/util/BFloat16.h>

#include "tests/simulated_gpu/communicator.h"
#include "tests/simulated_gpu/memory.h"

namespace muster::simulated {
namespace {

constexpr int kEveryRank = -1;
std::atomic<bool> init_fails = false;

size_t BytesOf(size_t count, ncclDataType_t type) {
  constexpr std::array<size_t, 5> kSizes = {1, 8, 4, 8, 2};
  return count * kSizes.at(type);
}

char* AccessIfAny(const void* pointer, size_t size, Stream* stream) {
  return size == 0 ? nullptr : Access(pointer, size, stream);
}

template <typename Number>
void Combine(ncclRedOp_t op, const std::string& part, char* result) {
  const auto* from = reinterpret_cast<const Number*>(part.data());
  auto* to = reinterpret_cast<Number*>(result);
  for (size_t i = 0; i < part.size() / sizeof(Number); ++i) {
    if (op == ncclSum) to[i] += from[i];
    if (op == ncclProd) to[i] *= from[i];
    if (op == ncclMax) to[i] = std::max(to[i], from[i]);
    if (op == ncclMin) to[i] = std::min(to[i], from[i]);
  }
}

struct Collective {
  const char* name;
  size_t count;
  ncclDataType_t type;
  // Unset: the parts are put one after another.
  std::optional<ncclRedOp_t> op;
  int sender = kEveryRank;
  int receiver = kEveryRank;
  // Each receiver gets a part of its own.
  bool scatters = false;

  void Write(const Messages& parts, char* to) const {
    constexpr std::array kCombine = {Combine<uint8_t>, Combine<int64_t>, Combine<float>,
                                     Combine<double>, Combine<c10::BFloat16>};
    for (const auto& [peer, part] : parts) {
      if (op && peer > 0) {
        kCombine.at(type)(*op, part, to);
      } else {
        part.copy(to + (sender == kEveryRank ? peer * part.size() : 0), part.size());
      }
    }
  }

  Call Plan(const void* from, void* to, const Communicator& comm, Stream* stream) const {
    const auto bytes = [*this](int source, int target) {
      const bool moves = (sender == kEveryRank || sender == source) &&
                         (receiver == kEveryRank || receiver == target);
      return moves ? BytesOf(count, type) : 0;
    };
    const int rank = comm.rank();
    const size_t ranks = comm.size();
    const size_t sent = bytes(rank, std::max(receiver, 0)) * (scatters ? ranks : 1);
    const bool gathers = !op && sender == kEveryRank;
    const size_t received = bytes(std::max(sender, 0), rank) * (gathers ? ranks : 1);
    const char* input = AccessIfAny(from, sent, stream);
    char* output = AccessIfAny(to, received, stream);

    Call call{std::format("{} of {} of type {}, op {}, from {} to {}", name, count, +type,
                          +op.value_or(ncclSum), sender, receiver)};
    for (int peer = 0; peer < comm.size(); ++peer) call.incoming[peer] = bytes(peer, rank);
    call.read = [=, *this, peers = comm.size()] {
      Messages messages;
      for (int peer = 0; peer < peers; ++peer) {
        const size_t size = bytes(rank, peer);
        messages[peer].assign(input + (scatters ? peer * size : 0), size);
      }
      return messages;
    };
    call.write = [*this, output](const Messages& parts) { Write(parts, output); };
    return call;
  }

  ncclResult_t Start(const void* from, void* to, ncclComm_t comm, cudaStream_t handle) const {
    Stream* stream = Resolve(handle);
    return comm->Start(stream, [=, *this] { return Plan(from, to, *comm, stream); });
  }
};

struct PointToPoint {
  bool sends;
  int peer;
  const void* pointer;
  size_t size;
  char* bytes = nullptr;
};

struct Group {
  ncclComm_t comm = nullptr;
  Stream* stream = nullptr;
  std::vector<PointToPoint> items;
};
thread_local std::optional<Group> group;

ncclResult_t AddToGroup(PointToPoint item, ncclComm_t comm, cudaStream_t stream) {
  if (!group) Misuse("a send or receive outside a group may deadlock");
  group->comm = comm;
  group->stream = Resolve(stream);
  if (item.size > 0) group->items.push_back(item);
  return ncclSuccess;
}

Call PlanGroup(std::vector<PointToPoint> items, Stream* stream) {
  Call call{"send and receive"};
  for (PointToPoint& item : items) {
    item.bytes = Access(item.pointer, item.size, stream);
    call.incoming[item.peer] += item.sends ? 0 : item.size;
  }
  call.read = [items] {
    Messages messages;
    for (const PointToPoint& item : items)
      messages[item.peer].append(item.bytes, item.sends ? item.size : 0);
    return messages;
  };
  call.write = [items](const Messages& messages) {
    std::map<int, size_t> taken;
    for (const PointToPoint& item : items) {
      if (!item.sends)
        taken[item.peer] += messages.at(item.peer).copy(item.bytes, item.size, taken[item.peer]);
    }
  };
  return call;
}

}  // namespace

void FailNextNcclInit() { init_fails = true; }

}  // namespace muster::simulated

// NOLINTNEXTLINE(google-build-using-namespace)
using namespace muster::simulated;

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclRemoteError) return "remote process exited or there was a network error";
  return result == ncclSystemError ? "unhandled system error" : "unhandled cuda error";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return "simulated"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  *id = {};
  std::format_to(id->internal, "muster-simulated-nccl-{}-{}-", random(), random());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) Misuse("a blocking NCCL communicator cannot be aborted safely");
  if (init_fails.exchange(false)) return ncclSystemError;
  // It is never freed, so that a use after its abort is noticed.
  *comm = new Communicator(id.internal, rank, size);
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->Poll();
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->Abort();
  return ncclSuccess;
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return Collective{"broadcast", count, type, std::nullopt, root}.Start(from, to, comm, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return Collective{"reduce", count, type, op, kEveryRank, root}.Start(from, to, comm, stream);
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Collective{"all-reduce", count, type, op}.Start(from, to, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return Collective{"all-gather", count, type}.Start(from, to, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  const Collective scatter{
      .name = "reduce-scatter", .count = count, .type = type, .op = op, .scatters = true};
  return scatter.Start(from, to, comm, stream);
}

ncclResult_t ncclGroupStart() {
  group.emplace();
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return AddToGroup({true, peer, from, BytesOf(count, type)}, comm, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return AddToGroup({false, peer, to, BytesOf(count, type)}, comm, stream);
}

ncclResult_t ncclGroupEnd() {
  const Group ended = std::exchange(group, std::nullopt).value();
  if (ended.comm == nullptr) return ncclSuccess;
  return ended.comm->Start(ended.stream, [ended] { return PlanGroup(ended.items, ended.stream); });
}
