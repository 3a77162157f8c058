#include <gtest/gtest.h>

#include <array>
#include <map>
#include <random>

#include "cache/prefix_cache.h"

namespace telquel {
namespace {

using Text = std::vector<TokenId>;

// A device whose recurrent state is the whole text so far, so that reading a wrong page cannot go unseen.
class RecurrentStates : public ::testing::Test {
 protected:
  void open(int64_t capacity) {
    cache_.reset();
    store_.emplace(std::array{kRecurrentPool}, std::array{capacity});
    cache_.emplace(*store_);
  }

  bool feed(SequenceState& state, const Text& text, int64_t count, std::span<const int64_t> snapshots = {}) {
    std::vector<PageCopy> copies;
    int64_t position = state.length;
    store_->release_outside_window(state);
    if (!store_->extend(state, count, copies, snapshots)) return false;
    EXPECT_EQ(state.steps.size(), count);
    for (const auto& [from, to] : state.steps) {
      Text contents = from == kNoPage ? Text() : pages_[from];
      EXPECT_EQ(contents, Text(text.begin(), text.begin() + position));
      contents.push_back(text[position++]);
      pages_[to] = contents;
    }
    return true;
  }

  // Returns how many tokens came from the prefix cache.
  int64_t compute_and_keep(const Text& text, std::span<const int64_t> lasting = {}) {
    SequenceState state;
    cache_->resume(text, state);
    const int64_t reused = state.length;
    EXPECT_TRUE(feed(state, text, std::ssize(text) - reused, lasting));
    cache_->keep_all(text, state, {.lasting_points = lasting});
    store_->rewind(state, 0);
    return reused;
  }

  static std::map<int64_t, PageId> held(const SequenceState& state) {
    std::map<int64_t, PageId> pages;
    for (const auto& [length, page] : state.states) pages[length] = page;
    return pages;
  }

  std::optional<PageStore> store_;
  std::optional<PrefixCache> cache_;
  std::map<PageId, Text> pages_;
};

TEST_F(RecurrentStates, FollowTheExampleInTheirSource) {
  using Held = std::map<int64_t, PageId>;
  open(4);
  const Text text(104, 7);
  SequenceState state;
  ASSERT_TRUE(feed(state, text, 100));
  EXPECT_EQ(held(state), (Held{{64, 0}, {100, 1}}));
  ASSERT_TRUE(feed(state, text, 1));
  EXPECT_EQ(held(state), (Held{{64, 0}, {101, 1}}));
  state.rewindable_from = 102;
  ASSERT_TRUE(feed(state, text, 3));
  EXPECT_EQ(held(state), (Held{{64, 0}, {102, 1}, {103, 2}, {104, 3}}));
  EXPECT_FALSE(store_->can_rewind(state, 101));
  EXPECT_EQ(store_->nearest_rewind(state, 101), 64);
  store_->rewind(state, 103);
  state.rewindable_from = INT64_MAX;
  store_->release_old_states(state);
  EXPECT_EQ(held(state), (Held{{64, 0}, {103, 2}}));
}

TEST_F(RecurrentStates, ALastingSnapshotOutlivesManyLaterOnes) {
  for (const bool lasts : {true, false}) {
    open(6);
    const std::vector<int64_t> points{130};
    Text text(200, 1);
    compute_and_keep(text, points);
    for (int call = 0; call < 30; ++call) {
      const int64_t page_end = std::ssize(text) / 64 * 64;
      text.insert(text.end(), 100, 2);
      EXPECT_EQ(compute_and_keep(text, lasts ? points : std::vector<int64_t>()), page_end);
    }
    text[130] = 3;
    EXPECT_EQ(compute_and_keep(text), lasts ? 128 : 0);
  }
}

TEST_F(RecurrentStates, NoMixOfDraftsForksAndEvictionsReadsAWrongPageOrLeaksOne) {
  for (const int64_t capacity : {1, 2, 5, 12}) {
    open(capacity);
    std::mt19937 random(capacity);
    const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
    std::array<SequenceState, 3> states;
    std::array<Text, 3> texts;
    int64_t reused = 0;
    for (int round = 0; round < 1500; ++round) {
      const int64_t i = below(3);
      SequenceState& state = states[i];
      Text& text = texts[i];
      if (below(6) == 0 || state.length > 300) {
        cache_->keep_all(text, state);
        store_->rewind(state, 0);
        const int64_t other = below(3);
        text = texts[other];
        if (below(4) == 0) {
          state = store_->fork(states[other]);
        } else {
          cache_->resume(text, state);
          reused += state.length;
        }
      } else {
        const int64_t count = 1 + below(below(2) == 0 ? 90 : 4);
        for (int64_t n = 0; n < count; ++n) text.push_back(static_cast<TokenId>(below(1000)));
        state.rewindable_from = count <= 4 ? state.length + 1 : INT64_MAX;
        if (feed(state, text, count, std::array{below(300)}) && count <= 4)
          store_->rewind(state, store_->nearest_rewind(state, state.length - below(count)));
      }
      text.resize(state.length);
      ASSERT_FALSE(HasFailure()) << capacity << " pages, round " << round;
    }
    EXPECT_TRUE(reused > 0 || capacity < 5);
    for (SequenceState& state : states) store_->rewind(state, 0);
    EXPECT_EQ(store_->pages_in_use(0), 0);
  }
}

}  // namespace
}  // namespace telquel
