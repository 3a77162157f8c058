#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>

#include "engine/speculation/prompt_lookup.h"
#include "engine/speculation/step_cost.h"

// The policy alone. Times here are made up, not read from a clock.

namespace telquel::testing {
namespace {

using Tokens = std::vector<TokenId>;
using Chances = std::vector<std::vector<double>>;
using Lengths = std::vector<int64_t>;

Draft lookup_in(const Tokens& text, int64_t length) {
  PromptLookup lookup;
  lookup.follow(text);
  return lookup.guess(text, length);
}

TEST(PromptLookup, CopiesWhatFollowedTheLongestMatchAndElseTheLatest) {
  EXPECT_EQ(lookup_in({1, 2, 3, 4, 5, 9, 3, 7, 2, 3}, 3).tokens, (Tokens{4, 5, 9}));
  EXPECT_EQ(lookup_in({3, 4, 3, 7, 8, 3}, 2).tokens, (Tokens{7, 8}));
  EXPECT_EQ(lookup_in({9, 1, 2, 1}, 5).tokens, (Tokens{2, 1, 2, 1, 2}));
  EXPECT_EQ(lookup_in({1, 2, 3}, 5).tokens, Tokens{});
  EXPECT_EQ(lookup_in({1}, 5).tokens, Tokens{});
}

TEST(PromptLookup, ResumesACopyAfterAnEdit) {
  Tokens text{1, 2, 3, 4, 5, 6, 0, 7, 8, 0, 9, 10, 1};
  PromptLookup lookup;
  lookup.follow(text);
  text.insert(text.end(), {2, 3, 4, 5, 99, 0});
  lookup.follow(text);
  EXPECT_EQ(lookup.guess(text, 2).tokens, (Tokens{7, 8}));
}

TEST(PromptLookup, LearnsHowOftenItIsRight) {
  std::mt19937 random(1);
  Tokens text{0};
  PromptLookup lookup;
  while (text.size() < 3000) {
    text.push_back(static_cast<TokenId>(random() % 50));
    lookup.follow(text);
  }
  EXPECT_LT(lookup.guess(text, 1).chances.at(0), lookup_in(text, 1).chances.at(0) / 3);
  for (int i = 0; i < 200; ++i) text.push_back(text[i]);
  lookup.follow(text);
  EXPECT_GT(lookup.guess(text, 16).chances.at(15), 0.8);
}

// Steps of 1 to 8 rows on a machine that slows to a third of its speed, and now and then stalls.
StepCost trained(const std::function<double(int64_t rows)>& seconds) {
  std::mt19937 random(2);
  StepCost cost(48);
  for (int step = 0; step < 400; ++step) {
    const auto rows = static_cast<int64_t>(1 + random() % 8);
    cost.record(1, rows, seconds(rows) * (1 + step / 200.0) * (step % 50 == 7 ? 20 : 1));
  }
  return cost;
}

TEST(StepCost, FindsTheCurveThroughDriftAndStalls) {
  const StepCost cost = trained([](int64_t rows) { return std::max<double>(4, rows); });
  EXPECT_NEAR(cost.ratio(4, 1), 1, 0.1);
  EXPECT_NEAR(cost.ratio(8, 1), 2, 0.2);
}

TEST(StepCost, ComparesOnlyStepsThatAreAlike) {
  StepCost cost(48);
  const double before = cost.ratio(4, 1);
  cost.record(1, 1, 1);
  cost.record(4, 4, 100);
  cost.record(1, 1, 1);
  cost.interrupt();
  cost.record(1, 4, 100);
  cost.interrupt();
  cost.record(0, 0, 1);  // an idle engine's
  EXPECT_DOUBLE_EQ(cost.ratio(4, 1), before);
}

TEST(DraftPlans, TakeWhatPays) {
  const StepCost flat = trained([](int64_t rows) { return rows <= 4 ? 1 : rows; });
  const StepCost steep = trained([](int64_t rows) { return rows; });
  const Chances likely{{0.8, 0.6, 0.5, 0.2, 0.1}};
  EXPECT_EQ(plan_drafts(likely, 47, flat, 0).lengths, Lengths{3});
  EXPECT_EQ(plan_drafts(likely, 2, flat, 0).lengths, Lengths{2});
  EXPECT_EQ(plan_drafts(likely, 47, steep, 0).lengths, Lengths{0});
  EXPECT_EQ(plan_drafts(likely, 47, flat, 0.9).lengths, Lengths{0});
  EXPECT_EQ(plan_drafts(Chances{{0.02, 0.001}}, 47, flat, 0).lengths, Lengths{0});
  EXPECT_EQ(plan_drafts(Chances{{0.3, 0.1}, {0.9, 0.8}}, 2, flat, 0).lengths, (Lengths{0, 2}));
}

TEST(DraftPlans, AreTriedAgainAfterABadSpell) {
  StepCost cost = trained([](int64_t rows) { return rows; });
  for (int step = 0; step < 1000; ++step) cost.record(1, 1, 1);
  EXPECT_GT(plan_drafts(Chances{{0.8, 0.6}}, 47, cost, 0).lengths[0], 0);
}

}  // namespace
}  // namespace telquel::testing
