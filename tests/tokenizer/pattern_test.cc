#include "tokenizer/regex/pattern.h"

#include "support/support.h"
#include "tokenizer/pipeline/normalizer.h"

namespace telquel::testing {
namespace {

std::string mark(std::string_view regex, std::string_view text) {
  return replace_all(text, Pattern::regex(regex), "#");
}

TEST(Pattern, TheMongolianVowelSeparatorIsNotASpace) {
  EXPECT_EQ(mark(R"(\s)", " \u180E\u00A0"), "#\u180E#");
}

TEST(Pattern, KnowsCharactersOfUnicode16) {
  EXPECT_EQ(mark(R"(\p{S})", "a\U0001FAE9"), "a#");
  EXPECT_EQ(mark(R"(\p{Han})", "\U00031350。"), "#。");
  EXPECT_EQ(mark("\U0001FAE9", "\U0001FAE9\U0001FAE7"), "#\U0001FAE7");
}

TEST(Pattern, EmptyMatchesFallBetweenCharacters) { EXPECT_EQ(mark("a*", "éaab"), "#é#b#"); }

TEST(Pattern, ALiteralHasNoSyntax) { EXPECT_EQ(replace_all("a.(b", Pattern::literal(".("), "#"), "a#b"); }

TEST(Pattern, ARepeatedGroupMatchesAHugeRun) {
  EXPECT_EQ(mark("(q|qr)+", std::string(200'000, 'q') + "!"), "#!");
}

TEST(Pattern, ExponentialBacktrackingIsAnErrorNotAHang) {
  EXPECT_TRUE(fails_with([] { mark(R"((a|aa)+\d)", std::string(200, 'a')); }, {"(a|aa)+", "cannot split"}));
}

TEST(Pattern, RefusesWhatItWouldMisread) {
  EXPECT_TRUE(fails_with([] { Pattern::regex(R"([\p{L}&&[^a]])"); }, {"&&", "not supported"}));
  EXPECT_TRUE(fails_with([] { Pattern::regex("[a[^b]]"); }, {"negated class"}));
  EXPECT_TRUE(fails_with([] { Pattern::regex("a{1,3}+"); }, {"{n,m}+"}));
  for (const char* regex : {"(", "[", "\\", "\\p", "\\p{", "\\p{^", "\\u12", "\\C", "\\p{Klingon}"}) {
    EXPECT_TRUE(fails_with([&] { Pattern::regex(regex); }, {regex, "not supported"}));
  }
}

}  // namespace
}  // namespace telquel::testing
