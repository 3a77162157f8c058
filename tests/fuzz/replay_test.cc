#include <gtest/gtest.h>

#include "base/os/file.h"
#include "fuzz/targets.h"

namespace telquel::fuzz {
namespace {

class CorpusTest : public ::testing::TestWithParam<size_t> {};

// The inputs that are accepted lead the fuzzer past a parser's first checks.
TEST_P(CorpusTest, OnlyTheInputsNamedBadAreRefused) {
  const Target& target = kTargets.at(GetParam());
  int accepted = 0;
  for (const auto& entry : std::filesystem::directory_iterator(Path(TELQUEL_CORPUS) / target.name)) {
    const std::string name = entry.path().filename();
    SCOPED_TRACE(name);
    std::string refusal;
    EXPECT_NO_THROW(refusal = refusal_of(target, read_file(entry.path())));
    EXPECT_EQ(!refusal.empty(), name.starts_with("bad-")) << refusal;
    accepted += refusal.empty() ? 1 : 0;
  }
  EXPECT_GT(accepted, 0);
}

INSTANTIATE_TEST_SUITE_P(Fuzz, CorpusTest, ::testing::Range(size_t{0}, kTargets.size()),
                         [](const auto& test) { return std::string(kTargets.at(test.param).name); });

}  // namespace
}  // namespace telquel::fuzz
