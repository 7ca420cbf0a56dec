#include "worker/comm/gloo/link_cipher.h"

#include <set>
#include <vector>

#include "common/testing/status_matchers.h"

namespace muster {
namespace {

using Record = std::vector<uint8_t>;

constexpr size_t kSize = 40;

Record Plain() {
  Record plain(kSize, 7);
  return plain;
}

Record Seal(LinkCipher& cipher) {
  Record plain = Plain();
  Record record(kSize + LinkCipher::kTagBytes);
  const std::vector<LinkCipher::Bytes> pieces = {std::span(plain).first(3),
                                                 std::span(plain).subspan(3)};
  EXPECT_THAT(cipher.Seal(pieces, record), IsOk());
  return record;
}

bool Opens(LinkCipher& cipher, Record record) {
  if (!cipher.Open(record, record.data()).ok()) return false;
  EXPECT_EQ(Record(record.begin(), record.begin() + kSize), Plain());
  return true;
}

TEST(LinkCipher, NeverRepeatsItsKeyStreamAlsoAcrossKeys) {
  constexpr int kRecords = 100;
  LinkCipher sealer("secret", "a to b", /*bytes_per_key=*/150);
  LinkCipher opener("secret", "a to b", /*bytes_per_key=*/150);
  LinkCipher with_one_key("secret", "a to b");
  std::set<Record> starts;
  for (int number = 0; number < kRecords; ++number) {
    const Record record = Seal(sealer);
    starts.emplace(record.begin(), record.begin() + 8);
    EXPECT_TRUE(Opens(opener, record));
    EXPECT_EQ(Opens(with_one_key, record), number < 3);
  }
  EXPECT_EQ(starts.size(), kRecords);
}

TEST(LinkCipher, RefusesEveryFlippedBit) {
  LinkCipher sealer("secret", "a to b");
  const Record record = Seal(sealer);
  for (size_t bit = 0; bit < 8 * record.size(); ++bit) {
    Record changed = record;
    changed[bit / 8] ^= 1U << (bit % 8);
    LinkCipher opener("secret", "a to b");
    EXPECT_FALSE(Opens(opener, changed)) << bit;
  }
}

TEST(LinkCipher, OpensARecordOnlyInItsOwnPlace) {
  LinkCipher sealer("secret", "a to b");
  const Record first = Seal(sealer);
  const Record second = Seal(sealer);
  LinkCipher replayed("secret", "a to b");
  EXPECT_TRUE(Opens(replayed, first));
  EXPECT_FALSE(Opens(replayed, first));
  LinkCipher reordered("secret", "a to b");
  EXPECT_FALSE(Opens(reordered, second));
  LinkCipher reflected("secret", "b to a");
  EXPECT_FALSE(Opens(reflected, first));
  LinkCipher outsider("guess", "a to b");
  EXPECT_FALSE(Opens(outsider, first));
}

}  // namespace
}  // namespace muster
