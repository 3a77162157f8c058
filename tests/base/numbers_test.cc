#include "base/numbers.h"

#include <gtest/gtest.h>

#include <cmath>

namespace telquel {
namespace {

TEST(Numbers, HalfPrecisionFollowsItsDefinition) {
  for (int bits = 0; bits < 0x7C00; ++bits) {
    const int exponent = bits >> 10;
    const double value =
        exponent == 0 ? std::ldexp(bits, -24) : std::ldexp(1024 + bits % 1024, exponent - 25);
    ASSERT_EQ(f16_to_float(bits), value);
    ASSERT_EQ(f16_to_float(bits | 0x8000), -value);
  }
  EXPECT_EQ(f16_to_float(0x7C00), INFINITY);
  EXPECT_TRUE(std::isnan(f16_to_float(0x7C01)));
}

TEST(Numbers, Bf16RoundsTiesToEven) {
  EXPECT_EQ(float_to_bf16(1 + 0x1p-8F), 0x3F80);
  EXPECT_EQ(float_to_bf16(1 + 0x3p-8F), 0x3F82);
  EXPECT_TRUE(std::isnan(bf16_to_float(float_to_bf16(std::bit_cast<float>(0x7F800001)))));
}

TEST(Numbers, EightBitFloatsDecodeAsPublished) {
  for (const auto& [code, value] :
       {std::pair{0x01, 0x1p-9}, {0x08, 0x1p-6}, {0x38, 1}, {0x3C, 1.5}, {0xC2, -2.5}, {0x7E, 448}}) {
    EXPECT_EQ(e4m3_to_float(code), value);
  }
  for (const auto& [code, value] :
       {std::pair{0x01, 0x1p-16}, {0x3C, 1}, {0xC1, -2.5}, {0x7B, 57344}, {0x7C, INFINITY}}) {
    EXPECT_EQ(e5m2_to_float(code), value);
  }
  EXPECT_TRUE(std::isnan(e4m3_to_float(0xFF)));
  EXPECT_EQ(e8m0_to_float(0x7C), 0.125);
  EXPECT_EQ(e8m0_to_float(0), 0x1p-127);
}

TEST(Numbers, E4M3ClampsAndThenRoundsToEven) {
  for (const auto& [value, code] :
       {std::pair{17.F, 0x58}, {19, 0x5A}, {500, 0x7E}, {-1000, 0xFE}, {0x1p-10F, 0x00}, {2.2F, 0x41}}) {
    EXPECT_EQ(round_to_e4m3(value), e4m3_to_float(code));
  }
  for (int code = 0; code < 0x7E; ++code) {
    const float low = e4m3_to_float(code);
    const float high = e4m3_to_float(code + 1);
    EXPECT_EQ(round_to_e4m3((low + high) / 2), code % 2 == 0 ? low : high);
    EXPECT_EQ(round_to_e4m3(std::nextafter((low + high) / 2, high)), high);
  }
}

}  // namespace
}  // namespace telquel
