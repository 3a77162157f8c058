// Bytes, and the values that each format's maker decodes them to.

#include "checkpoint/weights.h"
#include "support/checkpoints.h"

namespace telquel::testing {
namespace {

using Values = std::vector<float>;

Stored floats(const std::string& name, const Shape& shape, const Values& values) {
  return {name, "F32", shape, bytes_of(values)};
}

// All rows of the module "m", one after another.
Values decode(std::string_view quantization, const std::vector<Stored>& tensors, int64_t rows, int64_t cols) {
  const TempFolder folder;
  folder.write("config.json", fmt::format(R"({{"quantization_config": {{{}}}}})", quantization));
  folder.write("model.safetensors", safetensors(tensors));
  Checkpoint checkpoint = Checkpoint::open(folder.path(), {});
  const Matrix matrix = take_matrix(checkpoint, "m", rows, cols);
  Values values(rows * cols);
  for (int64_t row = 0; row < rows; ++row)
    matrix.decode_row(row, std::span(values).subspan(row * cols, cols));
  return values;
}

Values first_eight(Values values) {
  values.resize(8);
  return values;
}

std::string compressed(std::string_view weights) {
  return fmt::format(
      R"("quant_method": "compressed-tensors", "config_groups": {{"g": {{"weights": {{{}}}}}}})", weights);
}

TEST(Fp8, ScalesByTensorRowOrPowerOfTwo) {
  const auto with = [](const Stored& scale) {
    return decode(R"("quant_method": "fp8")", {{"m.weight", "F8_E4M3", {2, 2}, hex("38 c2 7e 01")}, scale}, 2,
                  2);
  };
  EXPECT_EQ(with(floats("m.weight_scale_inv", {}, {0.5})), (Values{0.5, -1.25, 224, 0x1p-10}));
  EXPECT_EQ(with(floats("m.qscale_weight", {1}, {0.5})), (Values{0.5, -1.25, 224, 0x1p-10}));
  EXPECT_EQ(with(floats("m.weight_scale", {2, 1}, {0.5, 2})), (Values{0.5, -1.25, 896, 0x1p-8}));
  EXPECT_EQ(with({"m.weight_scale_inv", "F8_E8M0", {1, 1}, hex("7c")}),
            (Values{0.125, -0.3125, 56, 0x1p-12}));
}

TEST(Fp8, ScalesByBlock) {
  const Values w = decode(R"("quant_method": "fp8", "weight_block_size": [128, 128])",
                          {{"m.weight", "F8_E4M3", {256, 256}, std::string(65536, '\x3c')},
                           floats("m.weight_scale_inv", {2, 2}, {1, 2, 3, 4})},
                          256, 256);
  EXPECT_EQ((Values{w[127 * 256 + 127], w[127 * 256 + 128], w[128 * 256 + 127], w[128 * 256 + 128]}),
            (Values{1.5, 3, 4.5, 6}));
}

TEST(Awq, InterleavesOutputsWithinAWord) {
  EXPECT_EQ(decode(R"("quant_method": "awq", "group_size": 1)",
                   {{"m.qweight", "I32", {1, 1}, hex("10 32 54 76")},
                    {"m.qzeros", "I32", {1, 1}, hex("21 11 11 11")},
                    floats("m.scales", {1, 8}, Values(8, 0.5))},
                   8, 1),
            (Values{-0.5, 1.5, -0.5, 2, 0.5, 2.5, 1, 3}));
}

Values gptq(std::string_view format, std::string_view zeros, const std::vector<int32_t>& groups) {
  return decode(fmt::format(R"("quant_method": "gptq", "group_size": 4, "checkpoint_format": "{}")", format),
                {{"m.qweight", "I32", {1, 1}, hex("10 32 a9 fc")},
                 {"m.qzeros", "I32", {2, 1}, hex(zeros) + hex(zeros)},
                 floats("m.scales", {2, 1}, {0.5, 2}),
                 {"m.g_idx", "I32", {8}, bytes_of(groups)}},
                1, 8);
}

TEST(Gptq, BothZeroConventionsAgree) {
  for (const auto& [format, zeros] : {std::pair{"gptq", "77 77 77 77"}, {"gptq_v2", "88 88 88 88"}}) {
    EXPECT_EQ(gptq(format, zeros, {0, 0, 0, 0, 1, 1, 1, 1}), (Values{-4, -3.5, -3, -2.5, 2, 4, 8, 14}));
    EXPECT_EQ(gptq(format, zeros, {1, 0, 1, 0, 1, 0, 1, 0}), (Values{-16, -3.5, -12, -2.5, 2, 1, 8, 3.5}));
  }
  EXPECT_TRUE(
      fails_with([] { gptq("gptq", "77 77 77 77", {0, 0, 0, 0, 1, 1, 1, 2}); }, {"m.g_idx", "out of range"}));
}

TEST(Gptq, TheMiddleCodeIsZeroInBothConventions) {
  for (const auto& [format, zero] : {std::pair{"gptq", '\x77'}, {"gptq_v2", '\x88'}}) {
    EXPECT_EQ(
        decode(fmt::format(R"("quant_method": "gptq", "group_size": -1, "checkpoint_format": "{}")", format),
               {{"m.qweight", "I32", {1, 1}, std::string(4, '\x88')},
                {"m.qzeros", "I32", {1, 1}, std::string(4, zero)},
                floats("m.scales", {1, 1}, {1})},
               1, 8),
        Values(8, 0));
  }
}

TEST(Gptq, AZeroPointOfZeroBorrowsFromItsNeighbour) {
  const Values w = decode(R"("quant_method": "gptq", "group_size": -1)",
                          {{"m.qweight", "I32", {1, 2}, std::string(8, '\x88')},
                           {"m.qzeros", "I32", {1, 1}, hex("6f 77 77 77")},
                           floats("m.scales", {1, 2}, {1, 1})},
                          2, 8);
  EXPECT_EQ((Values{w[0], w[8]}), (Values{8, 0}));
}

TEST(CompressedIntegers, AreOffsetByHalfTheirRange) {
  const Stored codes{"m.weight_packed", "I32", {1, 1}, hex("10 32 a9 fc")};
  const Stored half = floats("m.weight_scale", {1, 1}, {0.5});
  EXPECT_EQ(decode(compressed(R"("num_bits": 4)"), {codes, half}, 1, 8),
            (Values{-4, -3.5, -3, -2.5, 0.5, 1, 2, 3.5}));
  EXPECT_EQ(decode(compressed(R"("num_bits": 4, "group_size": 4, "actorder": "group")"),
                   {codes,
                    floats("m.weight_scale", {1, 2}, {0.5, 2}),
                    {"m.weight_g_idx", "I32", {8}, bytes_of<int32_t>({1, 0, 1, 0, 1, 0, 1, 0})}},
                   1, 8),
            (Values{-16, -3.5, -12, -2.5, 2, 1, 8, 3.5}));
  EXPECT_EQ(decode(compressed(R"("num_bits": 8)"),
                   {{"m.weight_packed", "I32", {1, 1}, hex("00 7f 80 ff")}, half}, 1, 4),
            (Values{-64, -0.5, 0, 63.5}));
  EXPECT_EQ(
      decode(compressed(R"("num_bits": 8)"), {{"m.weight", "I8", {1, 4}, hex("00 7f 80 ff")}, half}, 1, 4),
      (Values{0, 63.5, -64, -0.5}));
}

TEST(CompressedIntegers, PackZeroPointsAlongOutputs) {
  EXPECT_EQ(decode(compressed(R"("num_bits": 4, "symmetric": false)"),
                   {{"m.weight_packed", "I32", {2, 1}, hex("10 32 a9 fc 10 32 a9 fc")},
                    floats("m.weight_scale", {2, 1}, {0.5, 0.5}),
                    {"m.weight_zero_point", "I32", {1, 1}, hex("93 00 00 00")}},
                   2, 8),
            (Values{-1.5, -1, -0.5, 0, 3, 3.5, 4.5, 6, -4.5, -4, -3.5, -3, 0, 0.5, 1.5, 3}));
}

TEST(Nvfp4, OneMakerMultipliesAndTheOtherDivides) {
  const auto with = [](const char* codes, const Stored& global) {
    return first_eight(decode(R"("quant_method": "modelopt")",
                              {{codes, "U8", {1, 8}, hex("21 f7 5c 08 00 00 00 00")},
                               {"m.weight_scale", "F8_E4M3", {1, 1}, hex("44")},
                               global},
                              1, 16));
  };
  const Values expected{0.375, 0.75, 4.5, -4.5, -1.5, 2.25, 0, 0};
  EXPECT_EQ(with("m.weight", floats("m.weight_scale_2", {}, {0.25})), expected);
  EXPECT_EQ(with("m.weight_packed", floats("m.weight_global_scale", {1}, {4})), expected);
  // The second code is 1, and its block's scale is 3.
  EXPECT_EQ(with("m.weight", floats("m.weight_scale_2", {}, {4}))[1], 3 * 4);
}

TEST(Mxfp4, IsTheSameInEverySpelling) {
  const std::string codes = hex("21 f7 5c 08") + std::string(12, '\0');
  for (const std::vector<Stored>& tensors : std::vector<std::vector<Stored>>{
           {{"m_blocks", "U8", {1, 1, 16}, codes}, {"m_scales", "U8", {1, 1}, hex("7d")}},
           {{"m.weight_packed", "U8", {1, 16}, codes}, {"m.weight_scale", "U8", {1, 1}, hex("7d")}},
           {{"m.weight", "I8", {1, 16}, codes}, {"m.scale", "F8_E8M0", {1, 1}, hex("7d")}}}) {
    EXPECT_EQ(first_eight(decode(R"("quant_method": "mxfp4")", tensors, 1, 32)),
              (Values{0.125, 0.25, 1.5, -1.5, -0.5, 0.75, 0, 0}));
  }
}

}  // namespace
}  // namespace telquel::testing
