#pragma once

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "worker/comm/gloo/gloo_address.h"
#include "worker/comm/group_plan.h"

namespace muster {

// A KeyStore as c10d wants it, as far as connecting a Gloo group needs it. Each member sets one
// key, which ends in its rank, and then reads those of all members. So `set` gathers them in one
// call, and the reads cost none. One caller at a time. Errors become exceptions.
class C10dStore final : public c10d::Store {
 public:
  C10dStore(std::shared_ptr<KeyStore> store, int worker, int workers)
      : store_(std::move(store)), worker_(worker), workers_(workers) {}

  c10::intrusive_ptr<c10d::Store> clone() override {
    return c10::make_intrusive<C10dStore>(store_, worker_, workers_);
  }

  // The coordinator decides when this has waited too long for the others.
  void set(const std::string& key, const std::vector<uint8_t>& value) override {
    const std::string rank = std::to_string(worker_);
    if (!key.ends_with(rank)) Unsupported("place for key " + key);
    const std::string stem = key.substr(0, key.size() - rank.size());
    const auto records =
        store_->AllGather("gloo/" + stem, worker_, workers_,
                          ShortenGlooRecord(std::string(value.begin(), value.end()), workers_));
    if (!records.ok()) throw std::runtime_error(std::string(records.status().message()));
    for (int peer = 0; peer < workers_; ++peer) {
      records_[stem + std::to_string(peer)] = records->at(peer);
    }
  }

  std::vector<uint8_t> get(const std::string& key) override {
    wait({key});
    const std::string record = RestoreGlooRecord(records_.at(key), workers_);
    return {record.begin(), record.end()};
  }

  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) {
      if (!records_.contains(key)) Unsupported("key " + key);
    }
  }
  void wait(const std::vector<std::string>& keys,
            const std::chrono::milliseconds& /*timeout*/) override {
    wait(keys);
  }

  int64_t add(const std::string& /*key*/, int64_t /*value*/) override { Unsupported("add"); }
  bool deleteKey(const std::string& /*key*/) override { Unsupported("deleteKey"); }
  bool check(const std::vector<std::string>& /*keys*/) override { Unsupported("check"); }
  int64_t getNumKeys() override { Unsupported("getNumKeys"); }

 private:
  [[noreturn]] static void Unsupported(const std::string& what) {
    throw std::logic_error("the rendezvous store has no " + what);
  }

  std::shared_ptr<KeyStore> store_;
  int worker_;
  int workers_;
  // Each member's shortened record, by Gloo's key.
  std::map<std::string, std::string> records_;
};

}  // namespace muster
