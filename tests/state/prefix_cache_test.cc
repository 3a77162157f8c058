#include "state/prefix_cache.h"

#include <gtest/gtest.h>

#include <array>

namespace telquel {
namespace {

constexpr std::array<PoolInfo, 1> kPool = {{{kWholeSequence}}};

void compute_and_keep(PageStore& store, PrefixCache& cache, const std::vector<TokenId>& tokens) {
  SequenceState state;
  std::vector<PageCopy> copies;
  ASSERT_TRUE(store.extend(state, std::ssize(tokens), copies));
  cache.keep_all(tokens, state);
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
