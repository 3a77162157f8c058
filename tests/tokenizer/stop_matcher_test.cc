#include "tokenizer/streaming/stop_matcher.h"

#include <algorithm>
#include <random>

#include "support/support.h"

namespace telquel::testing {
namespace {

TEST(StopMatcher, HoldsBackTheStartOfAStopString) {
  StopMatcher matcher({"END!"});
  EXPECT_EQ(matcher.push("aE"), "a");
  EXPECT_EQ(matcher.push("ND"), "");
  EXPECT_FALSE(matcher.stopped());
  EXPECT_EQ(matcher.push("!b"), "");
  EXPECT_TRUE(matcher.stopped());
  EXPECT_EQ(matcher.push("more"), "");
  EXPECT_EQ(matcher.finish(), "");
}

TEST(StopMatcher, ReleasesWhatItHeldWhenTheTextEnds) {
  StopMatcher matcher({"END!"});
  EXPECT_EQ(matcher.push("aE"), "a");
  EXPECT_EQ(matcher.push("ND"), "");
  EXPECT_EQ(matcher.finish(), "END");
  EXPECT_FALSE(matcher.stopped());
}

TEST(StopMatcher, ReleasesWholeCharacters) {
  StopMatcher matcher({"éé"});
  EXPECT_EQ(matcher.push("aé"), "a");
  EXPECT_EQ(matcher.push("è"), "éè");
}

TEST(StopMatcher, PassesEverythingWithoutStops) { EXPECT_EQ(StopMatcher({}).push("abc"), "abc"); }

TEST(StopMatcher, RefusesStopStringsThatCannotWork) {
  EXPECT_TRUE(fails_with([] { StopMatcher({"a", ""}); }, {"stop string", "empty"}));
  EXPECT_TRUE(fails_with([] { StopMatcher({"\xE2\x82"}); }, {"stop string", "UTF-8"}));
}

std::string_view before_first_stop(std::string_view text, const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t begin = 0; begin < end; ++begin) {
      if (std::ranges::count(stops, text.substr(begin, end - begin)) > 0) return text.substr(0, begin);
    }
  }
  return text;
}

TEST(StopMatcher, EqualsAPlainSearchHoweverTheTextIsCut) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    const auto word = [&](size_t length) {
      std::string text(length, ' ');
      for (char& c : text) c = random() % 3 == 0 ? 'b' : 'a';
      return text;
    };
    const std::vector<std::string> stops = {word(3 + (random() % 5)), word(3 + (random() % 5))};
    const std::string text = word(24);
    StopMatcher matcher(stops);
    std::string shown;
    for (size_t at = 0, length = 0; at < text.size(); at += length) {
      length = random() % 9;
      shown += matcher.push(std::string_view(text).substr(at, length));
    }
    ASSERT_EQ(shown + matcher.finish(), before_first_stop(text, stops)) << "seed " << seed;
    ASSERT_EQ(matcher.stopped(), before_first_stop(text, stops) != text);
  }
}

}  // namespace
}  // namespace telquel::testing
