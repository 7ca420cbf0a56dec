#include "worker/comm/group_plan.h"

#include <utility>

namespace muster {
namespace {

class PrefixedStore final : public KeyStore {
 public:
  PrefixedStore(std::shared_ptr<KeyStore> store, std::string prefix)
      : store_(std::move(store)), prefix_(std::move(prefix)) {}

  absl::Status Set(const std::string& key, const std::string& value) override {
    return store_->Set(prefix_ + key, value);
  }

  absl::StatusOr<std::string> Get(const std::string& key) override {
    return store_->Get(prefix_ + key);
  }

  absl::StatusOr<std::vector<std::string>> AllGather(const std::string& key, int index, int count,
                                                     const std::string& value) override {
    return store_->AllGather(prefix_ + key, index, count, value);
  }

 private:
  std::shared_ptr<KeyStore> store_;
  std::string prefix_;
};

}  // namespace

std::shared_ptr<KeyStore> WithPrefix(std::shared_ptr<KeyStore> store, std::string prefix) {
  return std::make_shared<PrefixedStore>(std::move(store), std::move(prefix));
}

}  // namespace muster
