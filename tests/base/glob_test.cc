#include "base/glob.h"

#include <gtest/gtest.h>

namespace telquel::testing {
namespace {

TEST(Glob, MatchesTextNumbersAndAlternatives) {
  EXPECT_TRUE(matches_glob("*.#", "model.layers.12"));
  EXPECT_FALSE(matches_glob("*.#", "model.layers.12.mlp"));
  EXPECT_FALSE(matches_glob("*.#", "transformer.h.0.ln_1"));
  EXPECT_FALSE(matches_glob("*.1", "model.layers.11"));
  EXPECT_TRUE(matches_glob("x|a*b*c", "abbcc"));
  EXPECT_FALSE(matches_glob("x|a*b*c", "acb"));
  EXPECT_TRUE(matches_glob("*", ""));
}

}  // namespace
}  // namespace telquel::testing
