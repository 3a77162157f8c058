#include "cache/prefix_cache.h"

#include <gtest/gtest.h>

#include <array>
#include <numeric>

namespace telquel {
namespace {

constexpr std::array<PoolInfo, 1> kPool = {{{kWholeSequence}}};

void compute_and_keep(PageStore& store, PrefixCache& cache, const std::vector<TokenId>& tokens,
                      const CacheOrigin& origin = {}) {
  SequenceState state;
  std::vector<PageCopy> copies;
  ASSERT_TRUE(store.extend(state, std::ssize(tokens), copies));
  cache.keep_all(tokens, state, origin);
  store.rewind(state, 0);
}

TEST(PrefixCache, ItsNodesAreBoundedByThePages) {
  PageStore store(kPool, std::array<int64_t, 1>{50});
  PrefixCache cache(store);
  for (TokenId id = 0; id < 2000; ++id) {
    compute_and_keep(store, cache, std::vector<TokenId>(300, id));
    ASSERT_LT(cache.nodes(), 400);
  }
  for (TokenId id = 1990; id < 2000; ++id) {
    SequenceState state;
    cache.resume(std::vector<TokenId>(400, id), state);
    EXPECT_EQ(state.length, 300);
  }
}

TEST(PrefixCache, FollowsTheExampleInThePageStoresHeader) {
  using Table = std::vector<PageId>;
  PageStore store(kPool, std::array<int64_t, 1>{4});
  PrefixCache cache(store);
  const std::vector<TokenId> text(100, 7);
  compute_and_keep(store, cache, text);
  EXPECT_EQ(store.pages_idle(0), 2);

  SequenceState b;
  cache.resume(std::span(text).first(80), b);
  EXPECT_EQ(b.length, 80);
  EXPECT_EQ(b.tables[0], (Table{0, 1}));
  std::vector<PageCopy> copies;
  ASSERT_TRUE(store.extend(b, 10, copies));
  EXPECT_EQ(b.tables[0], (Table{0, 2}));
  ASSERT_EQ(copies.size(), 1);
  EXPECT_EQ((Table{copies[0].from, copies[0].to}), (Table{1, 2}));

  SequenceState c;
  ASSERT_TRUE(store.extend(c, 128, copies));
  EXPECT_EQ(c.tables[0], (Table{3, 1}));
  SequenceState again;
  cache.resume(text, again);
  EXPECT_EQ(again.length, 64);
}

class ScopedCacheTest : public ::testing::Test {
 protected:
  // The first `known` tokens of 0, 1, 2 and so on, and then `guesses`.
  static std::vector<TokenId> text(int64_t known, const std::vector<TokenId>& guesses = {}) {
    std::vector<TokenId> tokens(known);
    std::iota(tokens.begin(), tokens.end(), 0);
    tokens.insert(tokens.end(), guesses.begin(), guesses.end());
    return tokens;
  }

  void keep(const std::vector<TokenId>& tokens, int64_t prompt_length, std::string_view scope = "a") {
    compute_and_keep(store_, cache_, tokens, {scope, prompt_length, tokens});
  }

  int64_t reused(const std::vector<TokenId>& prompt, std::string_view scope = "a") {
    SequenceState state;
    cache_.resume(std::span(prompt).first(prompt.size() - 1), state, {scope, std::ssize(prompt), prompt});
    const int64_t length = state.length;
    store_.rewind(state, 0);
    return length;
  }

  PageStore store_{kPool, std::array<int64_t, 1>{50}};
  PrefixCache cache_{store_};
};

TEST_F(ScopedCacheTest, ScopesShareNothing) {
  keep(text(200), 150);
  EXPECT_EQ(reused(text(300)), 200);
  EXPECT_EQ(reused(text(300), "b"), 0);
  EXPECT_EQ(reused(text(300), ""), 0);
}

TEST_F(ScopedCacheTest, OnlyAWholePromptOrReplyUnlocksPartOfAPage) {
  keep(text(200), 150);
  for (int64_t known = 1; known < 200; ++known) {
    const int64_t pages = known / kPageRows * kPageRows;
    EXPECT_EQ(reused(text(known, {-1, -1})), known < 150 ? pages : std::max<int64_t>(pages, 150)) << known;
  }
  EXPECT_EQ(reused(text(150)), 149);
}

TEST_F(ScopedCacheTest, AGuessersOwnPromptsUnlockOnlyThemselves) {
  keep(text(100), 90);
  keep(text(70), 70);
  for (const TokenId guess : {69, 70, 71}) EXPECT_EQ(reused(text(70, {guess, 71, 72, -1})), 70) << guess;
}

TEST_F(ScopedCacheTest, ForgottenScopesTakeNoRoom) {
  for (int scope = 0; scope < 2000; ++scope) {
    keep(text(100), 100, std::to_string(scope));
    ASSERT_LT(cache_.nodes(), 500);
  }
}

TEST(PrefixCache, ComputingATextAgainKeepsOneCopy) {
  PageStore store(kPool, std::array<int64_t, 1>{50});
  PrefixCache cache(store);
  for (int i = 0; i < 3; ++i) compute_and_keep(store, cache, std::vector<TokenId>(300, 1));
  EXPECT_EQ(store.pages_idle(0), 5);
}

TEST(PrefixCache, AKeptPageIsCopiedOnlyToChangeIt) {
  for (const auto& [length, copied] : {std::pair<size_t, size_t>{100, 0}, {99, 1}}) {
    PageStore store(kPool, std::array<int64_t, 1>{50});
    PrefixCache cache(store);
    compute_and_keep(store, cache, std::vector<TokenId>(100, 1));
    SequenceState state;
    cache.resume(std::vector<TokenId>(length, 1), state);
    std::vector<PageCopy> copies;
    ASSERT_TRUE(store.extend(state, 5, copies));
    EXPECT_EQ(copies.size(), copied);
  }
}

TEST(PrefixCache, AFrugalStoreKeepsAboutWhatItHasHadInUse) {
  PageStore store(kPool, std::array<int64_t, 1>{10000}, true);
  PrefixCache cache(store);
  for (TokenId id = 0; id < 20; ++id)
    compute_and_keep(store, cache, std::vector<TokenId>(100 * kPageRows, id));
  EXPECT_GE(store.pages_idle(0), 100);
  EXPECT_LE(store.pages_idle(0), 200);
}

}  // namespace
}  // namespace telquel
