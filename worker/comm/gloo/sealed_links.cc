#include "worker/comm/gloo/sealed_links.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include <ATen/ops/empty.h>
#include <absl/strings/escaping.h>
#include <openssl/rand.h>

#include "common/base/status.h"
#include "worker/comm/gloo/link_cipher.h"

namespace muster {
namespace {

using Bytes = LinkCipher::Bytes;

constexpr int64_t kSaltBytes = 16;
// Records stay in the cache between the cipher and the socket, and need little memory.
constexpr size_t kWaveBytes = 4 << 20;
constexpr size_t kLeastRecordBytes = 64 << 10;
constexpr size_t kMostRecordBytes = 2 << 20;
constexpr size_t kWavesUnderWay = 4;

Bytes BytesOf(const at::Tensor& values) {
  return {static_cast<uint8_t*>(values.data_ptr()), values.nbytes()};
}

// The next bytes of what one batch has for one peer, or from it.
struct Record {
  int peer;
  std::vector<Bytes> pieces;
  size_t size = 0;
};

// The n-th records of a batch. Since the n-th record that one worker sends another is also the n-th
// that this one receives, no worker waits for a wave that its peer cannot yet begin.
struct Wave {
  std::vector<Record> sends;
  std::vector<Record> receives;
  // Once it is under way: a sealed message for each record.
  std::vector<Links::Message> outgoing;
  std::vector<Links::Message> incoming;
};

// Adds the records of `messages` to that side of the waves.
void CutIntoRecords(std::span<const Links::Message> messages, size_t record_bytes,
                    std::vector<Record> Wave::* side, std::vector<Wave>& waves) {
  std::map<int, std::vector<Record>> by_peer;
  for (const auto& [peer, values] : messages) {
    std::vector<Record>& records = by_peer[peer];
    for (Bytes left = BytesOf(values); !left.empty();) {
      if (records.empty() || records.back().size == record_bytes) records.push_back({peer});
      const size_t size = std::min(left.size(), record_bytes - records.back().size);
      records.back().pieces.push_back(left.first(size));
      records.back().size += size;
      left = left.subspan(size);
    }
  }
  // The peers keep the caller's order, which spreads the load.
  for (const Links::Message& message : messages) {
    std::vector<Record> records = std::exchange(by_peer[message.peer], {});
    waves.resize(std::max(waves.size(), records.size()));
    for (size_t index = 0; index < records.size(); ++index) {
      (waves[index].*side).push_back(std::move(records[index]));
    }
  }
}

// Wraps other links, and sends all messages over them as encrypted records.
class SealedLinks final : public Links {
 public:
  // With each worker's own salt in the keys, none is used twice, whatever the coordinator hands
  // out, and no record of another connection opens.
  SealedLinks(std::unique_ptr<Links> links, const GroupPlan& plan,
              const std::vector<std::string>& salts)
      : record_bytes_(
            std::clamp(kWaveBytes / (plan.workers() - 1), kLeastRecordBytes, kMostRecordBytes)),
        links_(std::move(links)) {
    const auto label = [&](int from, int to) {
      return absl::StrCat("muster link ", from, " ", salts[from], " ", to, " ", salts[to]);
    };
    for (int peer = 0; peer < plan.workers(); ++peer) {
      sealers_.emplace_back(plan.secret, label(plan.worker, peer));
      openers_.emplace_back(plan.secret, label(peer, plan.worker));
    }
  }

  absl::Status Start(std::span<const Message> sends, std::span<const Message> receives) override {
    MUSTER_RETURN_IF_ERROR(failure_);
    std::vector<Wave> waves;
    CutIntoRecords(sends, record_bytes_, &Wave::sends, waves);
    CutIntoRecords(receives, record_bytes_, &Wave::receives, waves);
    Batch& batch = batches_.emplace_back(waves.size());
    batch.held.assign(sends.begin(), sends.end());
    batch.held.insert(batch.held.end(), receives.begin(), receives.end());
    std::ranges::move(waves, std::back_inserter(waves_));
    return OrClose(BeginWaves());
  }

  absl::Status StartIntoScratch(std::span<const Message> sends,
                                std::span<const Message> receives) override {
    MUSTER_RETURN_IF_ERROR(Start(sends, receives));
    batches_.back().into_scratch = true;
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    MUSTER_RETURN_IF_ERROR(failure_);
    for (size_t wave = 0; wave < batches_.front().waves; ++wave) {
      MUSTER_RETURN_IF_ERROR(OrClose(EndWave()));
      MUSTER_RETURN_IF_ERROR(OrClose(BeginWaves()));
    }
    batches_.pop_front();
    return absl::OkStatus();
  }

  void Close() override {
    failure_.Update(absl::AbortedError("the links are closed"));
    links_->Close();
  }

 private:
  struct Batch {
    size_t waves;
    // Records point into these.
    std::vector<Message> held;
    bool into_scratch = false;
  };

  absl::Status OrClose(const absl::Status& status) {
    failure_ = status;
    if (!status.ok()) Close();
    return status;
  }

  // The space that was used last is the likeliest to be in the cache.
  Message SpaceFor(const Record& record) {
    if (spare_.empty()) {
      spare_.push_back(
          at::empty({static_cast<int64_t>(record_bytes_) + LinkCipher::kTagBytes}, at::kByte));
    }
    lent_.push_back(std::move(spare_.back()));
    spare_.pop_back();
    const int64_t size = static_cast<int64_t>(record.size) + LinkCipher::kTagBytes;
    return {record.peer, lent_.back().narrow(0, 0, size)};
  }

  absl::Status BeginWaves() {
    for (; under_way_ < std::min(kWavesUnderWay, waves_.size()); ++under_way_) {
      Wave& wave = waves_[under_way_];
      for (const Record& record : wave.sends) {
        const Message& sealed = wave.outgoing.emplace_back(SpaceFor(record));
        MUSTER_RETURN_IF_ERROR(sealers_[record.peer].Seal(record.pieces, BytesOf(sealed.values)));
      }
      for (const Record& record : wave.receives) wave.incoming.push_back(SpaceFor(record));
      MUSTER_RETURN_IF_ERROR(links_->Start(wave.outgoing, wave.incoming));
    }
    return absl::OkStatus();
  }

  absl::Status Open(const Record& record, Bytes sealed) {
    LinkCipher& cipher = openers_[record.peer];
    // The pieces of a record that lie end to end need no copy.
    const auto has_gap = [](Bytes a, Bytes b) { return a.data() + a.size() != b.data(); };
    if (batches_.front().into_scratch &&
        std::ranges::adjacent_find(record.pieces, has_gap) == record.pieces.end()) {
      return cipher.Open(sealed, record.pieces.front().data());
    }
    MUSTER_RETURN_IF_ERROR(cipher.Open(sealed, sealed.data()));
    for (const Bytes piece : record.pieces) {
      std::ranges::copy(sealed.first(piece.size()), piece.begin());
      sealed = sealed.subspan(piece.size());
    }
    return absl::OkStatus();
  }

  absl::Status EndWave() {
    MUSTER_RETURN_IF_ERROR(links_->Finish());
    const Wave& wave = waves_.front();
    for (size_t index = 0; index < wave.receives.size(); ++index) {
      MUSTER_RETURN_IF_ERROR(At("the exchange with a peer failed",
                                Open(wave.receives[index], BytesOf(wave.incoming[index].values))));
    }
    for (size_t count = wave.sends.size() + wave.receives.size(); count > 0; --count) {
      spare_.push_back(std::move(lent_.front()));
      lent_.pop_front();
    }
    waves_.pop_front();
    --under_way_;
    return absl::OkStatus();
  }

  size_t record_bytes_;
  // By peer.
  std::vector<LinkCipher> sealers_;
  std::vector<LinkCipher> openers_;
  std::deque<Batch> batches_;
  // Of all batches, oldest first.
  std::deque<Wave> waves_;
  size_t under_way_ = 0;
  // Room for records: in the order of the waves that use it, and unused.
  std::deque<at::Tensor> lent_;
  std::vector<at::Tensor> spare_;
  absl::Status failure_;
  std::unique_ptr<Links> links_;
};

// In the clear: a salt that is changed on its way only gives the two ends different keys.
absl::StatusOr<std::vector<std::string>> ExchangeSalts(Links& links, const GroupPlan& plan) {
  const at::Tensor salts = at::empty({plan.workers(), kSaltBytes}, at::kByte);
  if (RAND_bytes(BytesOf(salts[plan.worker]).data(), kSaltBytes) != 1) {
    return absl::InternalError("OpenSSL has no random numbers");
  }
  std::vector<Links::Message> sends;
  std::vector<Links::Message> receives;
  for (int peer = 0; peer < plan.workers(); ++peer) {
    if (peer == plan.worker) continue;
    sends.push_back({peer, salts[plan.worker]});
    receives.push_back({peer, salts[peer]});
  }
  MUSTER_RETURN_IF_ERROR(links.Exchange(sends, receives));
  std::vector<std::string> texts(plan.workers());
  for (int worker = 0; worker < plan.workers(); ++worker) {
    texts[worker] =
        absl::BytesToHexString({static_cast<const char*>(salts[worker].data_ptr()), kSaltBytes});
  }
  return texts;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Links>> SealLinks(std::unique_ptr<Links> links,
                                                 const GroupPlan& plan) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> salts, ExchangeSalts(*links, plan));
  return std::make_unique<SealedLinks>(std::move(links), plan, salts);
}

absl::StatusOr<std::unique_ptr<Links>> ConnectLinks(const GroupPlan& plan) {
  MUSTER_ASSIGN_OR_RETURN(std::unique_ptr<Links> links, ConnectGloo(plan));
  if (links == nullptr || plan.secret.empty()) return links;
  return SealLinks(std::move(links), plan);
}

}  // namespace muster
