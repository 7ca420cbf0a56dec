#include "common/base/text.h"

#include <gtest/gtest.h>

namespace muster {
namespace {

TEST(Printable, KeepsLettersOfAnyScript) { EXPECT_EQ(Printable("£5 für 数据"), "£5 für 数据"); }

TEST(Printable, TurnsEachControlCharacterIntoASpace) {
  EXPECT_EQ(Printable("a\n\x1b[2J\x7fz\u0080\u009b2J\u009f"), "a  [2J z  2J ");
}

TEST(Printable, MarksBytesThatAreNotUtf8) { EXPECT_EQ(Printable("z\x9bz\xc2"), "z?z?"); }

TEST(Printable, CutsALongTextEvenInsideALetter) {
  const std::string start(1499, 'x');
  EXPECT_EQ(Printable(start + "ü"), start + "?...");
}

}  // namespace
}  // namespace muster
