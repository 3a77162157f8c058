#include "engine/scheduler.h"

#include <array>
#include <list>
#include <map>
#include <numeric>

#include "support/checkpoints.h"

namespace telquel::testing {
namespace {

using Tokens = std::vector<TokenId>;

// Full attention, a window, a convolution, and summaries of both sizes with the inputs of one.
const std::vector<PoolInfo> kPools = {{kWholeSequence},      {100}, {3}, {kWholeSequence, 4},
                                      {kWholeSequence, 128}, {128}};

Tokens joined(Tokens start, const Tokens& end) {
  start.insert(start.end(), end.begin(), end.end());
  return start;
}

// Plays the device and the sampler. A row holds a hash of all the tokens up to its own, and every row within
// a token's window must read back as that.
class Simulation {
 public:
  struct Reply : Sequence {
    int64_t final_length = 0;
  };

  Simulation(const std::vector<int64_t>& pages, int64_t rows, int64_t context, int64_t parallel)
      : limits_{rows, std::min<int64_t>(rows, 48), context, pages},
        store_(kPools, pages),
        scheduler(store_, limits_, parallel) {}

  Reply& add(const Tokens& prompt, int64_t length, const std::vector<int64_t>& resume_points = {},
             bool scored = false) {
    Reply& reply = replies_.emplace_back();
    reply.tokens = prompt;
    reply.first_wanted = scored ? 0 : std::ssize(prompt) - 1;
    reply.resume_points = resume_points;
    reply.final_length = std::min(std::ssize(prompt) + length, limits_.context);
    scheduler.add(reply);
    return reply;
  }

  std::vector<Slice> step() {
    scheduler.admit();
    for (Sequence* sequence : scheduler.decoding()) {
      const bool has_room = std::ssize(sequence->tokens) + 2 < limits_.context &&
                            scheduler.spare_rows() >= 2 * std::ssize(scheduler.queue());
      if (has_room && random_() % 4 == 0) sequence->draft = {-1, -1};
    }
    std::vector<Slice> slices = scheduler.plan(batch_);
    if (slices.empty() || batch_.rows() > limits_.rows)
      throw std::logic_error("the step is empty or too large");
    for (const PageCopy& copy : batch_.page_copies)
      rows_[{copy.pool, copy.to}] = rows_[{copy.pool, copy.from}];
    for (const Slice& slice : slices) visit_rows(slice, true);
    for (const Slice& slice : slices) visit_rows(slice, false);
    for (const Slice& slice : slices) {
      auto& reply = static_cast<Reply&>(*slice.sequence);
      reply.first_wanted += slice.outputs - slice.drafted;
      if (reply.first_wanted == std::ssize(reply.tokens))
        reply.tokens.push_back(static_cast<TokenId>(random_() % 2));
      scheduler.settle(slice);
      if (reply.first_wanted >= reply.prompt_length && std::ssize(reply.tokens) >= reply.final_length)
        scheduler.remove(reply);
    }
    computed += batch_.rows();
    return slices;
  }

  void finish() {
    while (!scheduler.queue().empty()) step();
  }

  const Reply& complete(const Tokens& prompt, int64_t length = 1,
                        const std::vector<int64_t>& resume_points = {}) {
    const Reply& reply = add(prompt, length, resume_points);
    finish();
    return reply;
  }

 private:
  void visit_rows(const Slice& slice, bool writes) {
    const Sequence& sequence = *slice.sequence;
    const Tokens tokens = joined(sequence.tokens, sequence.draft);
    std::vector<uint64_t> hashes;
    uint64_t hash = 1;
    for (const TokenId id : tokens) hashes.push_back(hash = hash * 0x9E3779B97F4A7C15 + id + 2);
    for (int32_t pool = 0; pool < std::ssize(kPools); ++pool) {
      const int64_t window = kPools[pool].window;
      const int64_t block = kPools[pool].tokens_per_row;
      const int64_t first =
          writes ? slice.first_position : std::max<int64_t>(0, slice.first_position + 1 - window);
      std::array<uint64_t, kPageRows>* page = nullptr;
      for (int64_t row = first / block; row < (slice.first_position + slice.rows) / block; ++row) {
        if (page == nullptr || row % kPageRows == 0)
          page = &rows_[{pool, batch_.page(slice.first_row, pool, row)}];
        const uint64_t right = hashes[(row + 1) * block - 1];
        if (writes) (*page)[row % kPageRows] = right;
        if ((*page)[row % kPageRows] != right)
          throw std::logic_error(fmt::format("pool {}, row {}", pool, row));
      }
    }
  }

  Limits limits_;
  PageStore store_;
  std::list<Reply> replies_;
  Batch batch_;
  std::map<std::pair<int32_t, PageId>, std::array<uint64_t, kPageRows>> rows_;
  std::mt19937 random_{1};

 public:
  Scheduler scheduler;
  int64_t computed = 0;  // rows
};

Simulation roomy(int64_t parallel = 8) {
  return {std::vector<int64_t>(kPools.size(), 400), 512, 8192, parallel};
}

TEST(Scheduler, RandomUseNeverCorruptsStallsOrLeaks) {
  constexpr int64_t kContext = 900;
  for (const auto& [contexts, rows] : {std::pair<int64_t, int64_t>{1, 200}, {2, 37}, {5, 200}}) {
    std::vector<int64_t> pages;
    pages.reserve(kPools.size());
    for (const PoolInfo& pool : kPools)
      pages.push_back(contexts * PageStore::pages_per_sequence(pool, kContext, rows, true) +
                      (pool.tokens_per_row > 1 ? 5 : 0));
    Simulation simulation(pages, rows, kContext, 6);
    Scheduler& scheduler = simulation.scheduler;
    std::mt19937 random(rows + contexts);
    std::vector<const Sequence*> earlier = {&simulation.complete(random_tokens(300, 0))};
    for (int step = 0; step < 3000; ++step) {
      while (std::ssize(scheduler.queue()) < 8 && (scheduler.queue().empty() || random() % 8 == 0)) {
        Tokens prompt = earlier[earlier.size() - 1 - random() % std::min<size_t>(earlier.size(), 10)]->tokens;
        if (random() % 2 == 0) prompt.resize(1 + random() % prompt.size());
        prompt = joined(prompt, random_tokens(static_cast<int64_t>(random() % 3 * random() % 150), random()));
        prompt.resize(std::min<size_t>(prompt.size(), kContext - 1));
        const auto point = static_cast<int64_t>(random() % prompt.size());
        earlier.push_back(
            &simulation.add(prompt, static_cast<int64_t>(1 + random() % 200), {point}, random() % 16 == 0));
      }
      simulation.step();
      if (random() % 32 == 0 && !scheduler.queue().empty())
        scheduler.remove(*scheduler.queue()[random() % scheduler.queue().size()]);
    }
    simulation.finish();
    const EngineCounters counters = scheduler.counters();
    EXPECT_EQ(counters.pages_used, 0);
    EXPECT_EQ(counters.pages_cached + counters.pages_free,
              std::accumulate(pages.begin(), pages.end(), int64_t{0}));
    EXPECT_GT(counters.cached_tokens, 0);
    EXPECT_TRUE(counters.preemptions > 0 || contexts > 2) << contexts;
  }
}

TEST(Scheduler, ConversationsTakeTurnsWithoutLosingTheirPast) {
  Simulation simulation = roomy();
  std::vector<Tokens> texts(5);
  for (int turn = 0; turn < 15; ++turn) {
    Tokens& text = texts[turn % 5];
    const auto& reply = simulation.complete(joined(joined(text, {turn}), random_tokens(333, turn)), 70);
    EXPECT_EQ(reply.reused, std::max<int64_t>(0, std::ssize(text) - 1));
    text = reply.tokens;
  }
}

TEST(Scheduler, ASharedStartResumesAtAMessageEndOrAnIntervalAndThenWhereItParts) {
  const Tokens start = random_tokens(1500, 1);
  const auto prompt = [&](TokenId id) { return joined(start, Tokens(900, id)); };
  Simulation marked = roomy();
  marked.complete(prompt(100), 1, {1498});
  EXPECT_EQ(marked.complete(prompt(101)).reused, 1500);

  Simulation unmarked = roomy();
  unmarked.complete(joined(start, Tokens(900, 100)));
  EXPECT_EQ(unmarked.complete(joined({start.begin(), start.begin() + 1300}, Tokens(900, 101))).reused, 1024);
  EXPECT_EQ(unmarked.complete(joined({start.begin(), start.begin() + 1300}, Tokens(900, 102))).reused, 1300);
}

TEST(Scheduler, PromptsThatArriveTogetherComputeTheirSharedStartOnce) {
  Simulation simulation = roomy();
  for (TokenId id = 100; id < 108; ++id) simulation.add(joined(random_tokens(1280, 1), Tokens(20, id)), 1);
  simulation.finish();
  EXPECT_EQ(simulation.computed, 1280 + 8 * 20);
}

TEST(Scheduler, ACancelledPromptLeavesWhatItFinished) {
  Simulation simulation = roomy();
  Sequence& cancelled = simulation.add(random_tokens(3000, 1), 1);
  for (int step = 0; step < 3; ++step) simulation.step();
  simulation.scheduler.remove(cancelled);
  EXPECT_EQ(simulation.complete(random_tokens(3000, 1)).reused, 3 * 512);
}

TEST(Scheduler, TheLeastRecentlyUsedPagesGoFirstAndBeforeAnyPreemption) {
  Simulation simulation({12, 400, 400, 400, 400, 400}, 512, 768, 8);
  const auto text = [](TokenId id) { return Tokens(4 * kPageRows, id); };
  for (const TokenId id : {1, 2, 3}) simulation.complete(text(id));
  EXPECT_EQ(simulation.complete(joined(text(1), {0})).reused,
            256);  // which takes the last page of the second
  simulation.complete(Tokens(3 * kPageRows, 4));
  const auto reused = [&](TokenId id) {
    Sequence& probe = simulation.add(text(id), 1);
    simulation.scheduler.admit();
    simulation.scheduler.remove(probe);
    return probe.reused;
  };
  EXPECT_EQ(reused(1), 255);
  EXPECT_EQ(reused(2), 0);
  EXPECT_EQ(reused(3), 255);
  EXPECT_EQ(simulation.scheduler.counters().preemptions, 0);
}

TEST(Scheduler, ALongPromptHoldsUpNeitherDecodingNorAShortPrompt) {
  Simulation simulation = roomy();
  const Sequence& decoding = simulation.add({1, 2, 3}, 100);
  simulation.step();
  const Sequence& long_one = simulation.add(random_tokens(5000, 1), 1);
  simulation.step();
  const Sequence& short_one = simulation.add(random_tokens(50, 2), 9);
  const std::vector<Slice> slices = simulation.step();
  ASSERT_EQ(slices.size(), 3);
  EXPECT_EQ(decoding.tokens.size(), 6);
  EXPECT_EQ(short_one.tokens.size(), 51);
  EXPECT_EQ(long_one.state.length, 2 * 128 - 50);
}

TEST(Scheduler, APromptOfSeveralStepsSharesThemWithALongerOne) {
  Simulation simulation = roomy();
  const Sequence& long_one = simulation.add(random_tokens(8000, 1), 1);
  simulation.step();
  const Sequence& short_one = simulation.add(random_tokens(700, 2), 9);
  for (int step = 0; step < 3; ++step) simulation.step();  // of 512 rows, half of which are its own
  EXPECT_EQ(short_one.tokens.size(), 701);
  EXPECT_EQ(long_one.state.length, 4 * 512 - 700);
}

TEST(Scheduler, AShortPromptDoesNotWaitBehindALongOneThatItSharesItsStartWith) {
  Simulation simulation = roomy();
  const Sequence& first = simulation.add(random_tokens(5000, 1), 1);
  simulation.add(joined(random_tokens(128, 2), random_tokens(5000, 3)), 1);
  const Sequence& short_one = simulation.add(joined(random_tokens(128, 2), random_tokens(300, 4)), 1);
  for (int step = 0; step < 4; ++step) simulation.step();
  EXPECT_EQ(short_one.tokens.size(), 429);
  EXPECT_GT(first.pending(), 3000);
}

TEST(Scheduler, AShortPromptThatIsScoredDoesNotWaitForALongOne) {
  Simulation simulation = roomy();
  const Sequence& long_one = simulation.add(random_tokens(8000, 1), 1);
  const Sequence& scored = simulation.add(random_tokens(100, 2), 1, {}, true);
  while (scored.tokens.size() == 100) simulation.step();
  EXPECT_GT(long_one.pending(), 4000);
}

TEST(Scheduler, EveryPromptAdvancesBesideOneThatIsScored) {
  Simulation simulation = roomy();
  simulation.add(random_tokens(5000, 1), 1);
  simulation.add(random_tokens(100, 2), 1, {}, true);
  simulation.add(random_tokens(300, 3), 1);
  const std::vector<Slice> slices = simulation.step();
  EXPECT_EQ(std::ranges::count_if(slices, [](const Slice& slice) { return slice.rows > 0; }), 3);
  simulation.finish();
}

TEST(Scheduler, PromptsOfOneLengthFinishInTurn) {
  Simulation simulation = roomy();
  const Sequence& first = simulation.add(random_tokens(1024, 1), 9);
  const Sequence& second = simulation.add(random_tokens(1024, 2), 9);
  for (int step = 0; step < 2; ++step) simulation.step();
  EXPECT_EQ(first.tokens.size(), 1025);
  EXPECT_EQ(second.state.length, 0);
}

}  // namespace
}  // namespace telquel::testing
