#include "worker/comm/gloo/sealed_links.h"

#include <array>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <future>
#include <mutex>
#include <random>
#include <thread>
#include <utility>

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include "common/testing/status_matchers.h"

namespace muster {
namespace {

// What lies between two workers. It holds any number of messages, which a test may change.
struct Wire {
  std::mutex mutex;
  std::condition_variable changed;
  std::array<std::deque<std::string>, 2> to;
  bool closed = false;
};

class WireLinks final : public Links {
 public:
  WireLinks(Wire* wire, int worker) : wire_(*wire), worker_(worker) {}

  absl::Status Start(std::span<const Message> sends, std::span<const Message> receives) override {
    const std::scoped_lock lock(wire_.mutex);
    for (const auto& [peer, values] : sends) {
      wire_.to.at(peer).emplace_back(static_cast<const char*>(values.data_ptr()), values.nbytes());
    }
    wire_.changed.notify_all();
    batches_.emplace_back(receives.begin(), receives.end());
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    std::unique_lock lock(wire_.mutex);
    std::deque<std::string>& arrived = wire_.to.at(worker_);
    for (const Message& receive : batches_.front()) {
      wire_.changed.wait(lock, [&] { return !arrived.empty(); });
      if (arrived.front().size() != receive.values.nbytes()) return absl::DataLossError("size");
      std::memcpy(receive.values.data_ptr(), arrived.front().data(), arrived.front().size());
      arrived.pop_front();
    }
    batches_.pop_front();
    return absl::OkStatus();
  }

  void Close() override { wire_.closed = true; }

 private:
  Wire& wire_;
  int worker_;
  std::deque<std::vector<Message>> batches_;
};

std::array<std::unique_ptr<Links>, 2> Connect(Wire& wire) {
  const auto connect = [&](int worker) {
    return Must(SealLinks(std::make_unique<WireLinks>(&wire, worker),
                          {.device_counts = {1, 1}, .worker = worker, .secret = "secret"}));
  };
  auto second = std::async(std::launch::async, connect, 1);
  return {connect(0), second.get()};
}

absl::Status Send(Links& links, const at::Tensor& values) {
  return links.Exchange(std::array{Links::Message{1, values}}, {});
}

absl::Status Receive(Links& links, const at::Tensor& values) {
  return links.Exchange({}, std::array{Links::Message{0, values}});
}

TEST(SealedLinks, CarriesRandomBatchesThatOverlap) {
  constexpr int kBatches = 12;
  Wire wire;
  const auto ends = Connect(wire);
  const auto run = [&](int worker) {
    std::seed_seq seed{1};
    std::mt19937 random(seed);
    std::vector<std::pair<at::Tensor, at::Tensor>> expected;
    for (int batch = 0; batch < kBatches; ++batch) {
      std::vector<Links::Message> sends;
      std::vector<Links::Message> receives;
      for (auto count = random() % 7; count > 0; --count) {
        const auto size = static_cast<int64_t>((random() % (1U << 21)) >> (random() % 4 * 7));
        const at::Tensor values = at::arange(size, at::kInt).add(batch);
        if (std::cmp_equal(random() % 2, worker)) {
          sends.push_back({1 - worker, values});
        } else {
          receives.push_back({1 - worker, at::zeros({size}, at::kInt)});
          expected.emplace_back(receives.back().values, values);
        }
      }
      EXPECT_THAT(ends.at(worker)->Start(sends, receives), IsOk());
      if (batch > 0) {
        EXPECT_THAT(ends.at(worker)->Finish(), IsOk());
      }
    }
    EXPECT_THAT(ends.at(worker)->Finish(), IsOk());
    for (const auto& [received, values] : expected) EXPECT_TRUE(received.equal(values));
  };
  const std::jthread other(run, 1);
  run(0);
}

TEST(SealedLinks, AppliesNothingOfAMessageThatWasTamperedWith) {
  using Messages = std::deque<std::string>;
  Wire earlier;
  const at::Tensor values = at::arange(1, 101, at::kFloat);
  ASSERT_THAT(Send(*Connect(earlier)[0], values), IsOk());
  const std::vector<std::function<void(Messages&)>> changes = {
      [](Messages& messages) { messages[0][17] ^= 1; },
      [](Messages& messages) { std::swap(messages[0], messages[1]); },
      [&](Messages& messages) { messages[0] = earlier.to[1][0]; }};
  for (const auto& change : changes) {
    Wire wire;
    const auto [sender, receiver] = Connect(wire);
    ASSERT_THAT(Send(*sender, values), IsOk());
    ASSERT_THAT(Send(*sender, values), IsOk());
    change(wire.to[1]);
    const at::Tensor received = at::zeros({100});
    EXPECT_THAT(Receive(*receiver, received), FailsWith("a message was changed"));
    EXPECT_THAT(Receive(*receiver, received), FailsWith("a message was changed"));
    EXPECT_FALSE(received.any().item<bool>());
    EXPECT_TRUE(wire.closed);
  }
}

}  // namespace
}  // namespace muster
