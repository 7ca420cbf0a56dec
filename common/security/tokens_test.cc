#include "common/security/tokens.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/testing/status_matchers.h"

namespace muster {
namespace {

using ::testing::Not;
using ::testing::Pointee;

TEST(TokenTable, ReadsAFileAsPeopleSaveIt) {
  for (const char* text : {
           "reader:aa\noperator:b:b\nworker:cc\nworker/North:dd\n",
           "\xEF\xBB\xBFreader:aa\r\noperator:b:b\r\nworker:cc\r\nworker/North:dd",
           "# ours\n\n Reader: aa \nOPERATOR :\tb:b\n\nworker:cc\nworker:cc\nWorker / North: "
           "dd\n\n",
       }) {
    const TokenTable table = Must(TokenTable::Parse(text));
    EXPECT_THAT(table.Find("aa"), Pointee(Holder{Role::kReader}));
    EXPECT_THAT(table.Find("b:b"), Pointee(Holder{Role::kOperator}));
    EXPECT_THAT(table.Find("cc"), Pointee(Holder{Role::kWorker}));
    EXPECT_THAT(table.Find("dd"), Pointee(Holder{Role::kWorker, "North"}));
    EXPECT_TRUE(table.Reserves("North"));
    EXPECT_FALSE(table.Reserves("north"));
    for (const char* other : {"", "a", "AA", "aaa", "reader:aa"})
      EXPECT_EQ(table.Find(other), nullptr);
  }
}

TEST(TokenTable, NamesTheLineOfAFaultAndQuotesNothing) {
  for (const std::string line :
       {"SECRET", "admin:SECRET", "SECRET:reader", "reader=SECRET", "reader/x:SECRET",
        "worker/:SECRET", "worker/a b:SECRET", "reader:", "reader:SECRET # old",
        "reader:\"SECRET\"", "operator:SECRET1"}) {
    const auto table = TokenTable::Parse("reader:SECRET1\n" + line);
    EXPECT_THAT(table, FailsWith("line 2")) << line;
    EXPECT_THAT(table, Not(FailsWith("SECRET"))) << line;
  }
  EXPECT_THAT(TokenTable::Parse("# none yet\n"), FailsWith("holds no token"));
  EXPECT_THAT(TokenTable::Parse("reader:" + std::string(4097, 'x')), FailsWith("1 to 4096"));
}

TEST(ParseToken, TakesATokenOrItsLineOfTheTable) {
  for (const char* text : {"a:b", "a:b\n", "\xEF\xBB\xBF a:b\r\n\r\n", "# mine\nworker/x:a:b\n"}) {
    EXPECT_EQ(Must(ParseToken(text)), "a:b");
  }
  EXPECT_THAT(ParseToken("\n"), FailsWith("holds no token"));
  EXPECT_THAT(ParseToken("reader:a\noperator:b\n"), FailsWith("must hold one token"));
  EXPECT_THAT(ParseToken(std::string("\xFF\xFE"
                                     "a\0b\0",
                                     6)),
              FailsWith("UTF-8"));
}

}  // namespace
}  // namespace muster
