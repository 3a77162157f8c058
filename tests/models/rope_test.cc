#include "models/blocks/rope.h"

#include "base/error.h"
#include "checkpoint/mistral_params.h"
#include "support/support.h"

namespace telquel::testing {
namespace {

Rotary parse(std::string_view json) {
  return parse_rope(Config(Json::parse(json, ""), "config.json"), 128, 393216);
}

// The expected values are transformers', for Devstral Small 2.
TEST(Rope, YarnHasDevstralsFrequencies) {
  const Rotary rotary = parse(R"({"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e8, "factor": 48,
      "original_max_position_embeddings": 8192, "mscale": 1, "mscale_all_dim": 1}})");
  for (const auto& [pair, frequency] : {std::pair{1, 7.498942e-1},
                                        {12, 3.162278e-2},
                                        {13, 2.192761e-2},
                                        {18, 3.082063e-3},
                                        {25, 1.562280e-5},
                                        {63, 2.778170e-10}}) {
    EXPECT_NEAR(rotary.frequencies[pair] / frequency, 1, 1e-6) << pair;
  }
  EXPECT_EQ(rotary.magnitude, 1);
  EXPECT_NEAR(parse(R"({"rope_scaling": {"type": "yarn", "factor": 48}})").magnitude, 1.38712, 1e-5);
}

TEST(Rope, MistralsApplyScaleTurnsTheMagnitudeOnOrOff) {
  const TempFolder folder;
  for (const auto& [applies, magnitude] : {std::pair{true, 1.38712}, {false, 1.0}}) {
    const Path params =
        folder.write("params.json", fmt::format(R"({{"dim": 128, "n_layers": 1, "hidden_dim": 1,
        "n_heads": 1, "n_kv_heads": 1, "norm_eps": 1e-5, "vocab_size": 1,
        "yarn": {{"factor": 48, "original_max_position_embeddings": 8192, "apply_scale": {}}}}})",
                                                applies));
    EXPECT_NEAR(parse_rope(read_mistral_params(params), 128, 393216).magnitude, magnitude, 1e-5);
  }
}

TEST(Rope, QueriesGrowBeyondTheOriginalLength) {
  const Rotary rotary{.growth = 0.1F, .growth_period = 8192};
  for (const auto& [position, factor] :
       {std::pair{8191, 1.0}, {8192, 1.069315}, {32768, 1.160944}, {262143, 1.346574}}) {
    EXPECT_NEAR(rotary.magnitude_at(position), factor, 1e-6);
  }
}

TEST(Rope, ThetaIsFoundInEitherSpelling) {
  const std::vector<float> old_spelling = parse(R"({"rope_theta": 1e6, "rope_scaling": null})").frequencies;
  EXPECT_EQ(old_spelling,
            parse(R"({"rope_parameters": {"rope_theta": 1e6, "rope_type": "default"}})").frequencies);
  EXPECT_FLOAT_EQ(old_spelling[32], 1e-3F);
}

TEST(Rope, WhatIsNotImplementedIsRefusedByName) {
  EXPECT_TRUE(fails_with([] { parse(R"({"rope_scaling": {"rope_type": "longrope"}})"); },
                         {"rope_scaling.rope_type", "longrope"}));
  EXPECT_TRUE(fails_with([] { parse(R"({"partial_rotary_factor": 0.5})"); }, {"partial_rotary_factor"}));
  EXPECT_TRUE(fails_with([] { parse(R"({"rope_scaling": {"type": "linear"}})"); }, {"factor", "missing"}));
}

}  // namespace
}  // namespace telquel::testing
