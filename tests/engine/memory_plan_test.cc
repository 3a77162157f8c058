#include "runtime/memory_plan.h"

#include "support/support.h"

namespace telquel::testing {
namespace {

constexpr int64_t kGb = 1'000'000'000;

MemoryPlan plan(int64_t limit, int64_t dense, int64_t experts) {
  return {.limit = limit * kGb,
          .cost = {.weight_bytes = (dense + experts) * kGb, .expert_bytes = experts * kGb},
          .resident = experts > 0 ? dense * kGb : 0,
          .pageable = experts * kGb,
          .largest_layer = 3 * kGb,
          .scratch = kGb,
          .cache = 4 * kGb};
}

TEST(MemoryPlan, ExpertsGetWhatTheRestLeaves) {
  EXPECT_EQ(plan(30, 9, 147).expert_budget({}), 13 * kGb);
  EXPECT_EQ(plan(30, 9, 147).expert_budget(2 * kGb), 2 * kGb);
  EXPECT_EQ(plan(30, 9, 147).expert_budget(100 * kGb), 13 * kGb);
  EXPECT_EQ(plan(30, 26, 147).expert_budget({}), 0);
  EXPECT_FALSE(plan(30, 9, 147).refusal());
}

TEST(MemoryPlan, ExpertsThatFitAreNotPagedUnlessAsked) {
  EXPECT_FALSE(plan(200, 9, 147).expert_budget({}));
  EXPECT_EQ(plan(200, 9, 147).expert_budget(0), 0);
  EXPECT_FALSE(plan(30, 90, 0).expert_budget(0));
}

TEST(MemoryPlan, WhatMustStayAndDoesNotFitIsRefusedWithTheNumbers) {
  const std::string dense = plan(25, 29, 822).refusal().value_or("");
  EXPECT_TRUE(dense.starts_with("this model needs 34.0 GB in memory, and there is 25.0 GB: 29.0 GB of dense"))
      << dense;

  MemoryPlan repacked = plan(25, 41, 0);
  repacked.resident = 41 * kGb;
  EXPECT_NE(repacked.refusal().value_or("").find("41.0 GB of weights that cannot be left on disk"),
            std::string::npos);
}

TEST(MemoryPlan, ACacheThatFillsLeavesRoomForTheWeightsAndForOtherPrograms) {
  EXPECT_EQ(plan(30, 9, 0).spare_for_cache(100 * kGb), 15 * kGb);
  EXPECT_EQ(plan(30, 9, 0).spare_for_cache(14 * kGb), 3 * kGb);
  EXPECT_EQ(plan(30, 29, 0).spare_for_cache(30 * kGb), 0);
  EXPECT_EQ(plan(30, 9, 147).spare_for_cache(30 * kGb), 15 * kGb);
}

TEST(MemoryPlan, ADenseModelMayRunFromDisk) {
  EXPECT_FALSE(plan(25, 48, 0).refusal());
  EXPECT_FALSE(plan(25, 48, 0).weights_fit());
}

}  // namespace
}  // namespace telquel::testing
