#include <cmath>
#include <deque>

#include "engine/engine.h"
#include "support/tiny_deepseek.h"
#include "support/tiny_lfm2.h"
#include "support/tiny_qwen3_5.h"
#include "support/tiny_qwen4.h"

namespace telquel::testing {
namespace {

using Tokens = std::vector<TokenId>;

struct ScoredReply {
  Tokens tokens;
  std::vector<Logprobs> logprobs;
  bool operator==(const ScoredReply&) const = default;
};

GenerateOptions seeded(uint64_t seed, int64_t length) {
  return {.max_tokens = length,
          .sampling = {.frequency_penalty = 0.1, .temperature = 1.5, .top_p = 0.98, .seed = seed},
          .ignore_eos = true,
          .logprobs = 3};
}

ScoredReply drain(Engine& engine, Request& request) {
  ScoredReply reply;
  while (const std::optional<Token> token = engine.next(request)) {
    reply.tokens.push_back(token->id);
    reply.logprobs.push_back(token->logprobs.value());
  }
  return reply;
}

struct Architecture {
  const char* name;
  void (*write)(const TempFolder& folder);
  bool is_recurrent = false;
  bool has_int8 = true;  // whether an int8 KV cache suits any of its caches

  // Recurrent state is kept only at the ends of pages.
  int64_t reusable(int64_t shared) const { return is_recurrent ? shared / 64 * 64 : shared; }
};

class SameBitsTest : public ::testing::TestWithParam<Architecture> {
 protected:
  SameBitsTest() { GetParam().write(folder_); }

  std::string name() const { return folder_.path().string(); }

  ScoredReply alone(const Tokens& prompt, const GenerateOptions& options) const {
    Engine engine(name(), {.threads = 1, .speculation = {.enabled = false}});
    return drain(engine, *engine.submit(prompt, options));
  }

  TempFolder folder_;
};

TEST_P(SameBitsTest, AloneAmongFifteenOthersFromTheCacheAndAfterPreemption) {
  constexpr int kRequests = 16;
  const auto prompt = [](int i) {  // every other one has a start in common
    Tokens tokens = random_tokens(i % 2 == 0 ? 140 : 5, i % 2 == 0 ? 99 : i);
    for (const TokenId id : random_tokens(1 + 3 * i, i)) tokens.push_back(id);
    return tokens;
  };
  const auto options = [](int i) { return seeded(i, i % 4 < 2 ? 20 : 170); };
  std::vector<ScoredReply> expected(kRequests);
  for (int i = 0; i < kRequests; ++i) expected[i] = alone(prompt(i), options(i));
  ASSERT_EQ(expected[2].tokens.size(), 170);

  const auto together = [&](Engine& engine, const char* how) {
    std::vector<std::shared_ptr<Request>> requests(kRequests);
    for (int i = 0; i < kRequests; ++i) requests[i] = engine.submit(prompt(i), options(i));
    for (int i = 0; i < kRequests; ++i)
      EXPECT_TRUE(drain(engine, *requests[i]) == expected[i]) << how << ", " << i;
    EXPECT_EQ(engine.counters().pages_used, 0);
    return requests;
  };
  Engine roomy(name(), {.cache_bytes = 100'000'000, .threads = 1, .parallel = kRequests});
  EXPECT_EQ(together(roomy, "among others")[14]->reused, GetParam().reusable(140));
  for (const auto& request : together(roomy, "from the cache"))
    EXPECT_EQ(request->reused, GetParam().reusable(request->prompt_length - 1));
  EXPECT_EQ(roomy.counters().preemptions, 0);

  Engine tight(name(),
               {.cache_bytes = 0, .threads = 1, .batch_size = 77, .context = 400, .parallel = kRequests});
  together(tight, "short of pages");
  EXPECT_GT(tight.counters().preemptions, 0);
}

// Prompts branch off earlier texts, wrong drafts are rewound, and there are pages for about one context.
TEST_P(SameBitsTest, RandomArrivalsAndCancellationsInATightCacheChangeNoReplyAndLeakNoPage) {
  struct Pending {
    Tokens prompt;
    GenerateOptions options;
    std::shared_ptr<Request> request;
  };
  Engine cold(name(), {.threads = 1, .speculation = {.enabled = false}});
  Engine engine(name(), {.cache_bytes = 0,
                         .threads = 1,
                         .batch_size = 50,
                         .context = 400,
                         .parallel = 8,
                         .speculation = {.tokens = 3}});
  const int64_t pages = engine.counters().pages_free;
  std::mt19937 random(1);
  std::vector<Tokens> texts = {random_tokens(200, 0)};
  std::deque<Pending> pending;
  int64_t wrong_guesses = 0;
  for (int round = 0; round < 30 || !pending.empty(); ++round) {
    while (round < 30 && pending.size() < 8) {
      Tokens prompt = texts[texts.size() - 1 - random() % std::min<size_t>(texts.size(), 3)];
      prompt.resize(std::min<size_t>(prompt.size(), random() % 140));
      for (const TokenId id : random_tokens(static_cast<int64_t>(1 + random() % 40), random()))
        prompt.push_back(id);
      const GenerateOptions options = seeded(round, static_cast<int64_t>(1 + random() % 220));
      pending.push_back({prompt, options, engine.submit(prompt, options)});
    }
    for (auto steps = random() % 20; steps > 0 && engine.counters().running > 0; --steps) engine.advance();
    const auto chosen = pending.begin() + static_cast<ptrdiff_t>(random() % pending.size());
    if (random() % 2 == 0) {  // or else it is dropped where it stands
      GenerateOptions afresh = chosen->options;
      afresh.reuse_prefix = false;
      ASSERT_TRUE(drain(engine, *chosen->request) == drain(cold, *cold.submit(chosen->prompt, afresh)))
          << "round " << round;
    }
    wrong_guesses += chosen->request->drafts.checked - chosen->request->drafts.accepted;
    texts.push_back(chosen->request->tokens);
    pending.erase(chosen);
  }
  const EngineCounters counters = engine.counters();
  EXPECT_EQ(counters.pages_used, 0);
  EXPECT_EQ(counters.pages_cached + counters.pages_free, pages);
  EXPECT_GT(counters.cached_tokens, 0);
  EXPECT_GT(counters.preemptions, 0);
  EXPECT_GT(wrong_guesses, 0);
}

// The first text is long enough to have let go of every short cache's rows at 512. A recurrent model has no
// snapshot before position 704 at first.
TEST_P(SameBitsTest, AnotherEndingResumesNearTheSharedStart) {
  Engine engine(name(), {.threads = 1});
  Tokens prompt = random_tokens(1000, 1);
  drain(engine, *engine.submit(prompt, seeded(1, 1)));
  for (const auto& [edit, reused] : {std::pair{1, 512}, {2, 701}}) {
    prompt.resize(701);
    prompt.insert(prompt.end(), 9, (random_tokens(1000, 1)[701] + edit) % kTinyVocabulary);
    const auto request = engine.submit(prompt, seeded(1, 8));
    EXPECT_TRUE(drain(engine, *request) == alone(prompt, seeded(1, 8)));
    EXPECT_EQ(request->reused, GetParam().is_recurrent && edit == 1 ? 0 : GetParam().reusable(reused));
  }
}

TEST_P(SameBitsTest, APromptScoresAsItWasGeneratedThoughItIsCached) {
  Engine engine(name(), {.threads = 1});
  Tokens text = random_tokens(70, 1);
  const ScoredReply reply = drain(engine, *engine.submit(text, seeded(1, 60)));
  text.insert(text.end(), reply.tokens.begin(), reply.tokens.end());

  GenerateOptions options{.max_tokens = 0, .logprobs = 3, .prompt_logprobs = true, .all_prompt_logits = true};
  std::vector<double> expected;
  options.on_logits = [&](int64_t position, std::span<const float> logits) {
    double total = 0;
    for (const double logit : logits) total += std::exp(logit);
    if (position + 1 < std::ssize(text)) expected.push_back(logits[text[position + 1]] - std::log(total));
  };
  const auto request = engine.submit(text, options);
  EXPECT_FALSE(engine.next(*request));
  ASSERT_EQ(request->prompt_logprobs.size(), 129);
  for (size_t i = 0; i < 129; ++i) EXPECT_NEAR(request->prompt_logprobs[i].logprob, expected[i], 2e-6);
  EXPECT_TRUE(std::ranges::equal(std::span(request->prompt_logprobs).last(60), reply.logprobs));
}

// Each engine is a restart. The first keeps the text's end, the prompt's end and a resume point on the way,
// which is at 512 tokens, or in a recurrent model 256 tokens before the prompt's end.
TEST_P(SameBitsTest, ARestartResumesFromDisk) {
  const TempFolder cache;
  const ModelOptions options{
      .threads = 1, .batch_size = 100, .speculation = {.tokens = 2}, .cache_dir = cache.path()};
  Engine cold(name(), {.threads = 1, .speculation = {.enabled = false}});
  const auto reused_by = [&](Engine& engine, const Tokens& prompt, int64_t reply_length) {
    const auto request = engine.submit(prompt, seeded(1, reply_length));
    EXPECT_TRUE(drain(engine, *request) == drain(cold, *cold.submit(prompt, seeded(1, reply_length))));
    EXPECT_EQ(engine.counters().pages_used, 0);
    return std::pair(request->reused, request->tokens);
  };
  const auto after_restart = [&](const Tokens& prompt, int64_t reply_length = 4) {
    Engine engine(name(), options);
    return reused_by(engine, prompt, reply_length);
  };

  const Tokens prompt = random_tokens(710, 1);
  const auto [at_first, text] = after_restart(prompt, 130);
  EXPECT_EQ(at_first, 0);
  EXPECT_EQ(after_restart(prompt).first, 704);
  EXPECT_EQ(after_restart(text).first, 832);
  Tokens branch = prompt;
  branch[520] = (branch[520] + 1) % kTinyVocabulary;
  EXPECT_EQ(after_restart(branch).first, GetParam().is_recurrent ? 448 : 512);

  // The disk continues a prefix that is in memory, and that ends within a page.
  Engine engine(name(), options);
  reused_by(engine, {prompt.begin(), prompt.begin() + 300}, 1);
  EXPECT_EQ(reused_by(engine, prompt, 4).first, 704);
}

TEST_P(SameBitsTest, AnInt8KvCacheGivesOneReplyInAnyBatchAfterAnyRewindAndFromTheCache) {
  const auto prompt = [](int i) { return random_tokens(150 + 31 * i, 1); };
  Engine cold(name(), {.threads = 1, .speculation = {.enabled = false}, .kv_cache = "int8"});
  Engine busy(name(), {.threads = 2, .batch_size = 37, .speculation = {.tokens = 3}, .kv_cache = "int8"});
  std::vector<std::shared_ptr<Request>> requests(3);
  for (int i = 0; i < 3; ++i) requests[i] = busy.submit(prompt(i), seeded(i, 80));
  for (int i = 0; i < 3; ++i) {
    GenerateOptions afresh = seeded(i, 80);
    afresh.reuse_prefix = false;
    const ScoredReply reply = drain(busy, *requests[i]);
    EXPECT_TRUE(reply == drain(cold, *cold.submit(prompt(i), afresh))) << i;
    if (i == 0) {
      EXPECT_EQ(reply != alone(prompt(i), afresh), GetParam().has_int8);
    }
  }
  EXPECT_GE(requests[2]->reused, 128);
  EXPECT_GT(requests[2]->drafts.checked, requests[2]->drafts.accepted);
}

TEST_P(SameBitsTest, TheCacheKeepsToItsCap) {
  const Runtime unlimited(name(), {});
  const int64_t cap = 3 * unlimited.deployment().cache_bytes(1200);
  const Runtime capped(name(), {.cache_bytes = cap});
  EXPECT_LE(capped.deployment().cache_capacity(), cap);
  EXPECT_GT(capped.deployment().cache_capacity(), cap / 2);
  EXPECT_LT(Runtime(name(), {.cache_bytes = cap / 6}).limits().context, 1200);
}

INSTANTIATE_TEST_SUITE_P(Each, SameBitsTest,
                         ::testing::Values(Architecture{"Windows", write_tiny_model},
                                           Architecture{"Compressors", write_tiny_deepseek, false, false},
                                           Architecture{"Convolutions", write_tiny_lfm2},
                                           Architecture{"Recurrence", write_tiny_qwen3_5, true},
                                           Architecture{"Ngrams", write_tiny_qwen4, true, false}),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace telquel::testing
