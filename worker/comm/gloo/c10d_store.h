#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "worker/comm/group_plan.h"

namespace muster {

// A KeyStore as c10d wants it, as far as connecting a group needs it. Errors become exceptions.
class C10dStore final : public c10d::Store {
 public:
  explicit C10dStore(std::shared_ptr<KeyStore> store) : store_(std::move(store)) {}

  c10::intrusive_ptr<c10d::Store> clone() override {
    return c10::make_intrusive<C10dStore>(store_);
  }

  void set(const std::string& key, const std::vector<uint8_t>& value) override {
    ThrowIfError(store_->Set(key, {value.begin(), value.end()}));
  }

  std::vector<uint8_t> get(const std::string& key) override {
    const absl::StatusOr<std::string> value = store_->Get(key);
    ThrowIfError(value.status());
    return {value->begin(), value->end()};
  }

  // The coordinator decides when a wait has lasted too long.
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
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
  static void ThrowIfError(const absl::Status& status) {
    if (!status.ok()) throw std::runtime_error(std::string(status.message()));
  }
  [[noreturn]] static void Unsupported(const std::string& call) {
    throw std::logic_error("the rendezvous store has no " + call);
  }

  std::shared_ptr<KeyStore> store_;
};

}  // namespace muster
