#include "worker/data/table/cell.h"

#include <limits>

#include <gtest/gtest.h>

namespace muster {
namespace {

TEST(Cell, ParsesOnlyWholeCells) {
  EXPECT_EQ(ParseNumber("+1.5E2", '.'), 150);
  EXPECT_EQ(ParseNumber("\u22122,5", ','), -2.5);
  EXPECT_EQ(ParseNumber("1e-999", '.'), 0);
  EXPECT_EQ(ParseNumber("1e999", '.'), std::numeric_limits<double>::infinity());
  for (const char* cell : {"", "-", "--1", "+-1", "1,5", "1 2", "0x10", "1e", "5%", "nan"}) {
    EXPECT_EQ(ParseNumber(cell, '.'), std::nullopt) << cell;
  }
}

TEST(Cell, TakesOnlyWellPlacedThousandsSeparators) {
  EXPECT_EQ(ParseGroupedNumber("-1,234,567.5", '.'), -1234567.5);
  EXPECT_EQ(ParseGroupedNumber("1.234,5", ','), 1234.5);
  EXPECT_EQ(ParseGroupedNumber("12\u202f345", ','), 12345);
  for (const char* cell : {"1,5", "0,123", "1234,567", "1,2345", "1,234 567", "1,234,"}) {
    EXPECT_EQ(ParseGroupedNumber(cell, '.'), std::nullopt) << cell;
  }
}

TEST(Cell, KnowsWhichNumbersAreAmbiguous) {
  for (const char* cell : {"1.234", "-12,345", "1.000"})
    EXPECT_TRUE(IsAmbiguousNumber(cell)) << cell;
  for (const char* cell : {"12", "0.234", "1,23", "1234.567", "1.234e3"}) {
    EXPECT_FALSE(IsAmbiguousNumber(cell)) << cell;
  }
}

TEST(Cell, TellsQuantitiesFromNames) {
  for (const char* cell : {"12 kg", "-$5", "7%", "(3)", "2024-01-31", "EUR 4"}) {
    EXPECT_TRUE(ResemblesNumber(cell)) << cell;
  }
  for (const char* cell : {"<1H OCEAN", "A1", "2nd", "18-25", "65+", "-"}) {
    EXPECT_FALSE(ResemblesNumber(cell)) << cell;
  }
}

TEST(Cell, KeepsCodesApart) {
  EXPECT_EQ(CategoryName("3.0"), "3");
  EXPECT_EQ(CategoryName("0,5"), "0.5");
  for (const char* cell : {"01", "1.10", "1,000", "a,b"}) EXPECT_EQ(CategoryName(cell), cell);
}

}  // namespace
}  // namespace muster
