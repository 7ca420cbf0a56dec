#include "worker/comm/gloo/direct_transport.h"

#include <algorithm>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "common/base/status.h"
#include "common/protocol/wire_format.h"
#include "worker/comm/gloo/combine.h"
#include "worker/comm/gloo/peer_collectives.h"
#include "worker/comm/gloo/sealed_links.h"

namespace muster {
namespace {

template <typename T>
at::Tensor ViewOf(std::span<T> values) {
  return at::from_blob(values.data(), {std::ssize(values)}, c10::CppTypeToScalarType<T>::value);
}

// Wraps other links to count the bytes sent, and to report each batch that finishes.
class CountingLinks final : public Links {
 public:
  CountingLinks(std::unique_ptr<Links> links, int64_t* bytes_sent, std::function<void()> on_finish)
      : links_(std::move(links)), bytes_sent_(bytes_sent), on_finish_(std::move(on_finish)) {}

  absl::Status Start(std::span<const Message> sends, std::span<const Message> receives) override {
    Count(sends);
    return links_->Start(sends, receives);
  }

  absl::Status StartIntoScratch(std::span<const Message> sends,
                                std::span<const Message> receives) override {
    Count(sends);
    return links_->StartIntoScratch(sends, receives);
  }

  absl::Status Finish() override {
    absl::Status status = links_->Finish();
    on_finish_();
    return status;
  }

  void Close() override { links_->Close(); }

 private:
  void Count(std::span<const Message> sends) {
    for (const Message& send : sends) *bytes_sent_ += static_cast<int64_t>(send.values.nbytes());
  }

  std::unique_ptr<Links> links_;
  int64_t* bytes_sent_;
  std::function<void()> on_finish_;
};

// The Transport for workers that are connected to each other.
class DirectTransport final : public Transport {
 public:
  DirectTransport(const GroupPlan& plan, std::unique_ptr<Links> links,
                  std::function<void()> show_activity)
      : worker_(plan.worker),
        workers_(plan.workers()),
        peers_(std::make_unique<CountingLinks>(std::move(links), &bytes_sent_,
                                               std::move(show_activity)),
               worker_, workers_) {}

  absl::Status Sum(std::span<double> values) override { return SumWhole(ViewOf(values)); }

  absl::Status Sum(std::span<float> values, v1::NumberFormat format,
                   std::span<float> remainder) override {
    for (const Range call : Pieces(std::ssize(values), wire::kCallValues)) {
      MUSTER_RETURN_IF_ERROR(wire::Rounds(format) && workers_ > 1
                                 ? SumRounded(Part(values, call), format, Part(remainder, call))
                                 : SumWhole(ViewOf(Part(values, call))));
    }
    return absl::OkStatus();
  }

  absl::Status Copy(void* bytes, int64_t size, int from, std::span<const int> to) override {
    const bool receives = std::ranges::count(to, worker_) > 0;
    if (worker_ != from && !receives) return absl::OkStatus();
    for (const Range call : Pieces(size, wire::kCallValues)) {
      const at::Tensor piece = ViewOf(Part(std::span(static_cast<uint8_t*>(bytes), size), call));
      std::vector<Transfer> transfers;
      for (const int peer : receives ? std::span<const int>(&from, 1) : to)
        transfers.push_back({peer, piece});
      MUSTER_RETURN_IF_ERROR(receives ? peers_.Exchange({}, transfers)
                                      : peers_.Exchange(transfers, {}));
    }
    return absl::OkStatus();
  }

  int64_t bytes_sent() const override { return bytes_sent_; }

 private:
  absl::Status SumWhole(const at::Tensor& values) {
    if (workers_ == 1 || values.numel() == 0) return absl::OkStatus();
    MUSTER_ASSIGN_OR_RETURN(const auto parts, peers_.ReduceInParts(values, ReduceOp::kSum));
    if (parts.size() > 1) Combine(ReduceOp::kSum, parts, values);
    return absl::OkStatus();
  }

  // Each worker adds up one range, and rounds it again for the way back. So the traffic of each
  // does not grow with their number.
  absl::Status SumRounded(std::span<float> values, v1::NumberFormat format,
                          std::span<float> remainder) {
    const auto range_of = [&](int worker) {
      return Share(std::ssize(values), worker, workers_, wire::kBlockValues);
    };
    const auto space_for = [&](int worker) {
      return at::empty({wire::EncodedBytes(format, range_of(worker).size())}, at::kChar);
    };
    const auto bytes = [](const at::Tensor& space) { return static_cast<char*>(space.data_ptr()); };
    const auto encode = [&](int worker) {
      at::Tensor space = space_for(worker);
      wire::EncodeAndClear(format, Part(values, range_of(worker)), bytes(space),
                           Part(remainder, range_of(worker)));
      return space;
    };

    std::vector<Transfer> theirs;
    std::vector<Transfer> own;
    for (int peer = 0; peer < workers_; ++peer) {
      if (peer == worker_) continue;
      theirs.push_back({peer, encode(peer)});
      own.push_back({peer, space_for(worker_)});
    }
    MUSTER_RETURN_IF_ERROR(peers_.Exchange(theirs, own));
    for (const Transfer& arrived : own) {
      wire::AddDecoded(format, bytes(arrived.values), 1, Part(values, range_of(worker_)));
    }

    const at::Tensor sum = encode(worker_);
    for (Transfer& transfer : own) transfer.values = sum;
    MUSTER_RETURN_IF_ERROR(peers_.Exchange(own, theirs));
    theirs.push_back({worker_, sum});
    for (const auto& [peer, space] : theirs) {
      wire::AddDecoded(format, bytes(space), 1, Part(values, range_of(peer)));
    }
    return absl::OkStatus();
  }

  int worker_;
  int workers_;
  int64_t bytes_sent_ = 0;
  PeerCollectives peers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> ConnectDirectTransport(
    const GroupPlan& plan, std::function<void()> show_activity) {
  MUSTER_ASSIGN_OR_RETURN(std::unique_ptr<Links> links, ConnectLinks(plan));
  return std::make_unique<DirectTransport>(plan, std::move(links), std::move(show_activity));
}

}  // namespace muster
