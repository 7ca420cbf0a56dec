// One suite for every collective on every backend, with workers as threads of this process.
#include <condition_variable>
#include <cstdlib>
#include <future>
#include <latch>
#include <map>
#include <mutex>
#include <thread>

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <absl/strings/str_join.h>

#include "common/testing/status_matchers.h"
#include "worker/comm/testing/memory_store.h"
#include "worker/device/backend.h"

namespace muster {
namespace {

struct Layout {
  bool cuda;
  std::vector<int> device_counts;
  bool sealed = false;
};

// One element, a ragged few, and too many for one round.
constexpr std::array<int64_t, 3> kSizes = {1, 37, 600'011};
constexpr std::array kOps = {ReduceOp::kSum, ReduceOp::kProduct, ReduceOp::kMin, ReduceOp::kMax};

// Small whole numbers, so that every reduction is exact, with no rank always the extreme.
at::Tensor InputOf(int rank, int64_t size, at::ScalarType type = at::kFloat) {
  return at::arange(size, at::kLong).add(rank + 1).mul(2 * rank + 3).remainder(11).sub(4).to(type);
}

at::Tensor Reduced(ReduceOp op, int ranks, int64_t size, at::ScalarType type = at::kFloat) {
  std::vector<at::Tensor> inputs(ranks);
  for (int rank = 0; rank < ranks; ++rank) inputs[rank] = InputOf(rank, size, type);
  const at::Tensor all = at::stack(inputs);
  if (op == ReduceOp::kSum) return all.sum(0);
  if (op == ReduceOp::kProduct) return all.prod(0);
  return op == ReduceOp::kMin ? all.amin(0) : all.amax(0);
}

class CollectiveTest : public testing::TestWithParam<Layout> {
 protected:
  void SetUp() override {
    shared_plan = {.device_counts = GetParam().device_counts,
                   .host = "127.0.0.1",
                   .store = std::make_shared<MemoryStore>(aborter.get_token()),
                   .secret = GetParam().sealed ? "secret" : "",
                   .abort = aborter.get_token()};
    if (GetParam().cuda) {
      ASSERT_TRUE(CountGpus() > 0 || std::getenv("MUSTER_REQUIRE_GPU") == nullptr)
          << "found no GPU";
      if (CountGpus() < shared_plan.size())
        GTEST_SKIP() << "needs " << shared_plan.size() << " GPUs and --config=cuda";
    }
    for (int worker = 0; worker < shared_plan.workers(); ++worker) {
      std::vector<int> gpus(shared_plan.device_counts[worker]);
      std::iota(gpus.begin(), gpus.end(), shared_plan.FirstRankOf(worker));
      backends.push_back(GetParam().cuda ? Must(MakeCudaBackend(gpus))
                                         : MakeCpuBackend(shared_plan.device_counts[worker], 1));
    }
  }

  absl::StatusOr<std::unique_ptr<Group>> Connect(int worker) const {
    GroupPlan plan = shared_plan;
    plan.worker = worker;
    return backends[worker]->Connect(plan);
  }

  void OnEveryDevice(const std::function<void(Collective&, at::Device)>& body) {
    shared_plan.store = std::make_shared<MemoryStore>(aborter.get_token());
    std::vector<std::future<std::unique_ptr<Group>>> connecting(shared_plan.workers());
    for (int worker = 0; worker < shared_plan.workers(); ++worker) {
      connecting[worker] =
          std::async(std::launch::async, [this, worker] { return Must(Connect(worker)); });
    }
    std::vector<std::unique_ptr<Group>> groups;
    std::vector<std::jthread> threads;
    for (int worker = 0; worker < shared_plan.workers(); ++worker) {
      Group* group = groups.emplace_back(connecting[worker].get()).get();
      for (int index = 0; index < shared_plan.device_counts[worker]; ++index) {
        threads.emplace_back([&, group, worker, index] {
          backends[worker]->EnterDevice(index);
          body(group->device(index), backends[worker]->devices()[index]);
        });
      }
    }
  }

  std::stop_source aborter;
  GroupPlan shared_plan;
  std::vector<std::unique_ptr<Backend>> backends;
};

TEST_P(CollectiveTest, BroadcastsFromEveryRoot) {
  OnEveryDevice([](Collective& group, at::Device device) {
    for (const int64_t size : kSizes) {
      for (int root = 0; root < group.size(); ++root) {
        const at::Tensor values = InputOf(group.rank(), size).to(device);
        EXPECT_THAT(group.Broadcast(values, root), IsOk());
        EXPECT_TRUE(values.cpu().equal(InputOf(root, size))) << size << " from " << root;
      }
    }
  });
}

TEST_P(CollectiveTest, ReducesToEveryRootAndLeavesTheOthersAlone) {
  OnEveryDevice([](Collective& group, at::Device device) {
    for (const int64_t size : kSizes) {
      for (int turn = 0; turn < group.size() * std::ssize(kOps); ++turn) {
        const int root = turn % group.size();
        const ReduceOp op = kOps[turn / group.size()];
        const at::Tensor values = InputOf(group.rank(), size).to(device);
        EXPECT_THAT(group.Reduce(values, op, root), IsOk());
        EXPECT_TRUE(values.cpu().equal(group.rank() == root ? Reduced(op, group.size(), size)
                                                            : InputOf(group.rank(), size)));
      }
    }
  });
}

// With two workers of two devices: 1, 2, 3 and 4 become 1, 2, 24 and 4.
TEST_P(CollectiveTest, TheProductOfTheRanksFromOneLandsOnTheLastWorker) {
  const int root = shared_plan.FirstRankOf(shared_plan.workers() - 1);
  OnEveryDevice([root](Collective& group, at::Device device) {
    constexpr std::array<float, 7> kFactorials = {1, 1, 2, 6, 24, 120, 720};
    const at::Tensor values = at::full({4}, group.rank() + 1, at::kFloat).to(device);
    EXPECT_THAT(group.Reduce(values, ReduceOp::kProduct, root), IsOk());
    const float expected =
        group.rank() == root ? kFactorials[group.size()] : static_cast<float>(group.rank() + 1);
    EXPECT_TRUE(values.cpu().equal(at::full({4}, expected)));
  });
}

TEST_P(CollectiveTest, AllReduces) {
  OnEveryDevice([](Collective& group, at::Device device) {
    for (const int64_t size : kSizes) {
      for (const ReduceOp op : kOps) {
        for (const at::ScalarType type : {at::kFloat, at::kDouble, at::kLong}) {
          const at::Tensor values = InputOf(group.rank(), size, type).to(device);
          EXPECT_THAT(group.AllReduce(values, op), IsOk());
          EXPECT_TRUE(values.cpu().equal(Reduced(op, group.size(), size, type)))
              << size << " " << type;
        }
      }
    }
  });
}

TEST_P(CollectiveTest, SumsMorePiecesThanCanBeUnderWay) {
  constexpr int64_t kSize = 1'700'003;
  const at::Tensor expected = Reduced(ReduceOp::kSum, shared_plan.size(), kSize, at::kDouble);
  OnEveryDevice([&](Collective& group, at::Device device) {
    const at::Tensor values = InputOf(group.rank(), kSize, at::kDouble).to(device);
    EXPECT_THAT(group.AllReduce(values, ReduceOp::kSum), IsOk());
    EXPECT_TRUE(values.cpu().equal(expected));
  });
}

TEST_P(CollectiveTest, AllGathers) {
  OnEveryDevice([](Collective& group, at::Device device) {
    for (const int64_t size : kSizes) {
      const at::Tensor all = at::full({group.size(), size}, -99, at::kFloat).to(device);
      EXPECT_THAT(group.AllGather(InputOf(group.rank(), size).to(device), all), IsOk());
      for (int rank = 0; rank < group.size(); ++rank)
        EXPECT_TRUE(all[rank].cpu().equal(InputOf(rank, size)));
    }
  });
}

TEST_P(CollectiveTest, ReduceScatters) {
  OnEveryDevice([](Collective& group, at::Device device) {
    for (const int64_t size : kSizes) {
      for (const ReduceOp op : kOps) {
        const at::Tensor all = InputOf(group.rank(), size * group.size()).to(device);
        const at::Tensor own = all.new_zeros({size});
        EXPECT_THAT(group.ReduceScatter(all, own, op), IsOk());
        EXPECT_TRUE(own.cpu().equal(
            Reduced(op, group.size(), all.numel()).narrow(0, group.rank() * size, size)));
      }
    }
  });
}

TEST_P(CollectiveTest, ExchangesInOrderBetweenAnyTwoRanks) {
  OnEveryDevice([](Collective& group, at::Device device) {
    const auto message = [&](int from, int to, int64_t size) {
      return InputOf(from * group.size() + to, size + from);
    };
    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
    for (const int64_t size : kSizes) {
      for (int peer = 0; peer < group.size(); ++peer) {
        sends.push_back({peer, message(group.rank(), peer, size).to(device)});
        const int sender = group.size() - 1 - peer;
        receives.push_back({sender, at::full({size + sender}, -99, at::kFloat).to(device)});
      }
    }
    EXPECT_THAT(group.Exchange(sends, receives), IsOk());
    for (const auto& [sender, values] : receives) {
      EXPECT_TRUE(values.cpu().equal(message(sender, group.rank(), values.numel() - sender)));
    }
  });
}

TEST_P(CollectiveTest, PartsAddUpToTheSameBitsOnEveryRank) {
  for (const int64_t size : kSizes) {
    std::vector<at::Tensor> sums(shared_plan.size());
    OnEveryDevice([&](Collective& group, at::Device device) {
      // Thirds round, so the order of the additions shows.
      const at::Tensor values = InputOf(group.rank(), size).div(3).to(device);
      at::Tensor sum = values.new_zeros({size});
      for (const at::Tensor& part : Must(group.SumInParts(values))) sum += part;
      EXPECT_THAT(group.MeetLocalDevices(), IsOk());
      sums[group.rank()] = sum.cpu();
    });
    EXPECT_TRUE(
        sums[0].allclose(Reduced(ReduceOp::kSum, shared_plan.size(), size).div(3), 0, 1e-5));
    for (const at::Tensor& sum : sums) EXPECT_TRUE(sum.equal(sums[0]));
  }
}

TEST_P(CollectiveTest, NobodyWaitsForeverForASilentRank) {
  if (shared_plan.size() == 1) GTEST_SKIP() << "one rank has nobody to wait for";
  std::latch waiting(shared_plan.size() - 1);
  OnEveryDevice([&](Collective& group, at::Device device) {
    const at::Tensor values = InputOf(group.rank(), kSizes.back()).to(device);
    EXPECT_THAT(group.AllReduce(values, ReduceOp::kSum), IsOk());
    if (group.rank() == group.size() - 1) {
      waiting.wait();
      aborter.request_stop();
    } else {
      waiting.count_down();
      EXPECT_THAT(group.AllReduce(values, ReduceOp::kSum), testing::Not(IsOk()));
    }
    group.Leave();
  });
}

TEST_P(CollectiveTest, AnAbortEndsTheWaitForAWorkerThatNeverConnects) {
  if (shared_plan.workers() == 1) GTEST_SKIP() << "one worker has nobody to wait for";
  auto connecting =
      std::async(std::launch::async, [&] { return Connect(shared_plan.workers() - 1); });
  aborter.request_stop();
  EXPECT_TRUE(absl::IsAborted(connecting.get().status()));
}

std::vector<Layout> Layouts(bool cuda) {
  return {{cuda, {1}},      {cuda, {3}}, {cuda, {1, 1}}, {cuda, {2, 2}}, {cuda, {1, 1, 1, 1, 1}},
          {cuda, {2, 1, 3}}};
}

std::string NameOf(const testing::TestParamInfo<Layout>& info) {
  return "Devices_" + absl::StrJoin(info.param.device_counts, "_");
}

INSTANTIATE_TEST_SUITE_P(Cpu, CollectiveTest, testing::ValuesIn(Layouts(/*cuda=*/false)), NameOf);
INSTANTIATE_TEST_SUITE_P(CpuSealed, CollectiveTest,
                         testing::Values(Layout{.device_counts = {1, 1}, .sealed = true},
                                         Layout{.device_counts = {2, 1, 1, 2}, .sealed = true}),
                         NameOf);
INSTANTIATE_TEST_SUITE_P(Nccl, CollectiveTest, testing::ValuesIn(Layouts(/*cuda=*/true)), NameOf);

}  // namespace
}  // namespace muster
