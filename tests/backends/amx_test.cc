// The rules of the emulated tiles, and the choice of the AMX kernels. linear_test.cc tests the kernels.

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <stdexcept>

#include "amx/emulated_tiles.h"
#include "backends/cpu/isa.h"
#include "backends/harness.h"

namespace telquel::testing {
namespace {

// A configuration of the first three tiles, each given as its rows and the bytes in a row.
std::array<uint8_t, 64> tile_config(const std::array<std::array<uint8_t, 2>, 3>& shapes) {
  std::array<uint8_t, 64> bytes{1};
  for (size_t i = 0; i < shapes.size(); ++i) {
    bytes[48 + i] = shapes[i][0];
    bytes[16 + 2 * i] = shapes[i][1];
  }
  return bytes;
}

TEST(EmulatedTiles, RefuseInvalidConfigurations) {
  for (const auto& [byte, value] :
       {std::pair{0, 2}, {2, 1}, {16, 68}, {17, 1}, {32, 4}, {48, 17}, {48, 0}, {51, 1}, {56, 1}}) {
    auto config = tile_config({{{2, 12}, {2, 20}, {5, 12}}});
    EmulatedTiles().configure(config.data());
    config[byte] = value;
    EXPECT_THROW(EmulatedTiles().configure(config.data()), std::logic_error) << "byte " << byte;
  }
}

TEST(EmulatedTiles, RefuseUnconfiguredTilesAndMismatchedShapes) {
  EmulatedTiles tiles;
  EXPECT_THROW(tiles.zero(0), std::logic_error);
  for (const auto& config :
       {tile_config({{{3, 12}, {2, 20}, {5, 12}}}), tile_config({{{2, 16}, {2, 20}, {5, 12}}}),
        tile_config({{{2, 12}, {2, 24}, {5, 12}}}), tile_config({{{2, 10}, {2, 20}, {5, 10}}})}) {
    tiles.configure(config.data());
    EXPECT_THROW(tiles.multiply_bf16(0, 1, 2), std::logic_error);
  }
  tiles.configure(tile_config({{{2, 8}, {2, 8}, {2, 8}}}).data());
  tiles.multiply_int8(0, 1, 2);
  EXPECT_THROW(tiles.multiply_int8(0, 1, 1), std::logic_error);
  EXPECT_THROW(tiles.multiply_int8(0, 1, 3), std::logic_error);
  tiles.release();
  EXPECT_THROW(tiles.multiply_int8(0, 1, 2), std::logic_error);
}

TEST(EmulatedTiles, SumEvenAndOddProductsApartAndFlushSubnormals) {
  const auto product = [](const std::array<float, 4>& left, const std::array<float, 4>& right) {
    EmulatedTiles tiles;
    tiles.configure(tile_config({{{1, 4}, {1, 8}, {2, 4}}}).data());
    for (const int tile : {1, 2}) {
      std::array<uint16_t, 4> values{};
      for (int i = 0; i < 4; ++i) values[i] = std::bit_cast<uint32_t>((tile == 1 ? left : right)[i]) >> 16;
      tiles.load(tile, values.data(), 4);
    }
    tiles.multiply_bf16(0, 1, 2);
    float sum = -1;
    tiles.store(0, &sum, 4);
    return sum;
  };
  EXPECT_EQ(product({0x1p30F, 1, -0x1p30F, 2}, {1, 1, 1, 1}), 3);  // in column order, the 1 would be lost
  EXPECT_EQ(product({0x1p-127F}, {0x1p100F}), 0);
  EXPECT_EQ(product({0x1p-100F}, {0x1p-27F}), 0);
}

TEST(AmxKernels, AreNeverChosenUnasked) {
  for (const cpu::Build& build : cpu::usable_builds()) EXPECT_NE(build.isa, "amx");
  EXPECT_STRNE(cpu::choose_kernels("auto").name, "amx");
}

TEST(AmxKernels, CountTheOperationsOfTheirPeak) {
  const std::vector<Target> all = amx_targets(false);
  if (all.empty()) GTEST_SKIP() << "this build has no emulated tiles";
  for (const Target& target : all) EXPECT_EQ(target.kernels->bf16_peak(8), 8 * 2 * 16 * 16 * 32) << target;
}

}  // namespace
}  // namespace telquel::testing
