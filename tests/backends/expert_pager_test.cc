#include "backends/cpu/expert_pager.h"

#include <array>

#include "backends/harness.h"

namespace telquel::testing {
namespace {

class PagerTest : public OpTest {
 protected:
  static constexpr int64_t kBytesEach = 12;

  PagerTest() {
    for (std::vector<Expert>& layer : layers_) {
      for (int e = 0; e < 4; ++e)
        layer.push_back({dense(DType::kF32, 1, 1), dense(DType::kF32, 1, 1), dense(DType::kF32, 1, 1)});
    }
  }

  // How many experts one step has to read.
  int64_t step(cpu::ExpertPager& pager, const std::vector<int64_t>& chosen) const {
    int64_t missing = 0;
    for (const std::vector<Expert>& layer : layers_) {
      missing += pager.request(layer, chosen);
      pager.trim();
    }
    return missing;
  }

  std::array<std::vector<Expert>, 3> layers_;
};

TEST_F(PagerTest, DecodingKeepsTheMostRecent) {
  ReadAhead reader;
  cpu::ExpertPager pager(reader, 6 * kBytesEach, 12 * kBytesEach);
  for (const auto& [expert, missing] : {std::pair{0, 3}, {1, 3}, {0, 0}, {2, 3}, {0, 0}, {1, 3}})
    EXPECT_EQ(step(pager, {expert}), missing);
}

TEST_F(PagerTest, APromptThatUsesEveryExpertRereadsOnlyWhatDoesNotFit) {
  ReadAhead reader;
  cpu::ExpertPager pager(reader, 6 * kBytesEach, 12 * kBytesEach);
  EXPECT_EQ(step(pager, {3}), 3);
  EXPECT_EQ(step(pager, {0, 1, 2, 3}), 9);
  EXPECT_EQ(step(pager, {0, 1, 2, 3}), 6);
  EXPECT_EQ(step(pager, {3}), 0);
}

TEST_F(PagerTest, WithNoRoomNothingIsKept) {
  ReadAhead reader;
  cpu::ExpertPager pager(reader, 0, 12 * kBytesEach);
  EXPECT_EQ(step(pager, {1}), 3);
  EXPECT_EQ(step(pager, {1}), 3);
}

}  // namespace
}  // namespace telquel::testing
