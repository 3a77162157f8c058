#include "telquel/model.h"

#include <map>
#include <thread>

#include "backends/cpu/isa.h"
#include "engine/scheduler.h"
#include "runtime/runtime.h"
#include "support/checkpoints.h"

namespace telquel::testing {
namespace {

using Logits = std::map<int64_t, std::vector<float>>;  // by position

struct Reply {
  std::vector<TokenId> tokens;
  Logits logits;
  bool operator==(const Reply&) const = default;
};

Generation start(const Model& model, std::span<const TokenId> prompt, Reply& reply,
                 GenerateOptions options = {.max_tokens = 12}) {
  options.sampling = {.temperature = 1, .seed = 5};
  options.on_logits = [&reply](int64_t position, std::span<const float> row) {
    reply.logits[position].assign(row.begin(), row.end());
  };
  return model.generate(prompt, std::move(options));
}

void drain(Generation& generation, Reply& reply) {
  while (const std::optional<Token> token = generation.next()) reply.tokens.push_back(token->id);
}

Reply complete(const Model& model, std::span<const TokenId> prompt,
               const GenerateOptions& options = {.max_tokens = 12}) {
  Reply reply;
  Generation generation = start(model, prompt, reply, options);
  drain(generation, reply);
  return reply;
}

class ModelTest : public ::testing::Test {
 protected:
  ModelTest() { write_tiny_model(folder_); }
  Model load(const ModelOptions& options = {}) const { return Model(folder_.path().string(), options); }

  TempFolder folder_;
  std::vector<TokenId> prompt_ = random_tokens(530, 1);  // past the window, a span and a batch
};

TEST_F(ModelTest, LogitsDependOnTheSequenceAlone) {
  for (const cpu::Build& build : cpu::usable_builds()) {
    if (&cpu::choose_kernels(build.isa) != build.kernels) continue;  // no option selects it
    for (const Precision precision : {Precision::kAuto, Precision::kF32}) {
      ModelOptions options{.isa = std::string(build.isa), .precision = precision, .threads = 1};
      const Reply alone = complete(load(options), prompt_);
      ASSERT_EQ(alone.logits.size(), 12);

      options.threads = 3;
      options.batch_size = 37;
      const Model model = load(options);
      std::vector<Reply> replies(8);
      std::vector<Generation> generations;
      generations.reserve(8);
      for (int i = 0; i < 8; ++i)
        generations.push_back(start(model, i == 4 ? prompt_ : random_tokens(1 + 19 * i, i), replies[i]));
      drain(generations[4], replies[4]);
      EXPECT_TRUE(replies[4] == alone) << "among seven others, " << build.isa;

      std::vector<TokenId> whole = prompt_;
      whole.insert(whole.end(), alone.tokens.begin(), alone.tokens.end());
      const Reply prefilled = complete(model, whole, {.max_tokens = 0, .all_prompt_logits = true});
      ASSERT_EQ(prefilled.logits.size(), whole.size());
      for (const auto& [position, row] : alone.logits)
        EXPECT_EQ(prefilled.logits.at(position), row) << "prefill against decode";
    }
  }
}

TEST_F(ModelTest, AReusedPrefixGivesTheSameBits) {
  const Model model = load();
  complete(model, prompt_);
  // The window still reaches the first edit, and has let go of what the second needs.
  for (const auto& [edited, reused] : {std::pair{499, 499}, {101, 0}}) {
    prompt_[edited] = (prompt_[edited] + 1) % kTinyVocabulary;
    Reply reply;
    Generation generation = start(model, prompt_, reply);
    drain(generation, reply);
    EXPECT_EQ(generation.reused_tokens(), reused);
    EXPECT_TRUE(reply == complete(load(), prompt_));
  }
}

TEST_F(ModelTest, ATurnThatDropsALongReplyResumesAtTheEndOfItsPrompt) {
  const Model model = load({.parallel = 1});
  ASSERT_EQ(complete(model, prompt_, {.max_tokens = 400}).tokens.size(), 400);
  prompt_.back() = (prompt_.back() + 1) % kTinyVocabulary;
  prompt_.insert(prompt_.end(), 9, 1);
  Reply reply;
  Generation generation = start(model, prompt_, reply);
  drain(generation, reply);
  EXPECT_EQ(generation.reused_tokens(), 529);
  EXPECT_TRUE(reply == complete(load(), prompt_));
}

TEST_F(ModelTest, AReusedWindowLeavesRoomForTheRestOfThePrompt) {
  const std::vector<TokenId> longer = random_tokens(1100, 1);
  const Model model = load({.parallel = 1});
  complete(model, std::span(longer).first(512), {.max_tokens = 0});
  EXPECT_TRUE(complete(model, longer) == complete(load(), longer));
}

TEST_F(ModelTest, AWaitingRequestCanBeCancelled) {
  const Model model = load({.batch_size = 8, .parallel = 1});
  int64_t steps = 0;
  const Generation first = model.generate(prompt_, {.on_step = [&](const StepReport&) { ++steps; }});
  Generation waiting = model.generate(prompt_, {.should_stop = [] { return true; }});
  EXPECT_FALSE(waiting.next());
  EXPECT_EQ(waiting.finish_reason(), FinishReason::kCancelled);
  EXPECT_EQ(steps, 1);
}

TEST_F(ModelTest, ThreadsMayShareAModel) {
  const Model model = load({.parallel = 2});
  std::vector<Reply> replies(4);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i)
    threads.emplace_back([&, i] { replies[i] = complete(model, random_tokens(50, i)); });
  threads.clear();
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(replies[i] == complete(load(), random_tokens(50, i)));
}

TEST_F(ModelTest, TapsSeeEveryPositionAndChangeNothing) {
  int64_t rows = 0;
  GenerateOptions options{.max_tokens = 12};
  options.on_tap = [&](std::string_view name, int64_t position, std::span<const float> values) {
    if (name != "model.layers.1.mlp.up_proj") return;
    EXPECT_EQ(position, rows++);
    EXPECT_EQ(values.size(), 70);
  };
  EXPECT_TRUE(complete(load({.taps = {"*"}}), prompt_, options) == complete(load(), prompt_));
  EXPECT_EQ(rows, 541);
  EXPECT_TRUE(fails_with([&] { load({.taps = {"nothing.*"}}); }, {"nothing.*"}));
}

TEST_F(ModelTest, SaysWhyAReplyEnded) {
  prompt_.resize(5);
  const auto ending = [&](const ModelOptions& model, const GenerateOptions& options) {
    Reply reply;
    Generation generation = start(load(model), prompt_, reply, options);  // which outlives its Model
    drain(generation, reply);
    return std::pair(generation.finish_reason(), std::ssize(reply.tokens));
  };
  const ModelOptions ends_at_once{
      .overrides = {{"eos_token_id", std::to_string(complete(load(), prompt_).tokens[0])}}};
  using Ending = std::pair<FinishReason, int64_t>;
  EXPECT_EQ(ending({}, {.max_tokens = 3}), Ending(FinishReason::kMaxTokens, 3));
  EXPECT_EQ(ending({.context = 9}, {}), Ending(FinishReason::kContextFull, 4));
  EXPECT_EQ(ending({.context = 5}, {}), Ending(FinishReason::kContextFull, 0));
  EXPECT_EQ(ending(ends_at_once, {}), Ending(FinishReason::kEndOfText, 1));
  EXPECT_EQ(ending(ends_at_once, {.max_tokens = 3, .ignore_eos = true}), Ending(FinishReason::kMaxTokens, 3));
  EXPECT_EQ(ending({.batch_size = 2}, {.should_stop = [] { return true; }}),
            Ending(FinishReason::kCancelled, 0));
}

TEST_F(ModelTest, ABadRequestFailsAlone) {
  const Model model = load({.context = 128});
  prompt_.resize(20);
  Reply reply;
  Generation good = start(model, prompt_, reply);
  EXPECT_TRUE(fails_with([&] { model.generate(std::vector{-1}); }, {"-1", "out of range"}));
  EXPECT_TRUE(fails_with([&] { model.generate(std::vector{kTinyVocabulary}); }, {"61", "out of range"}));
  EXPECT_TRUE(fails_with([&] { model.generate({}); }, {"empty"}));
  EXPECT_TRUE(fails_with([&] { model.generate(random_tokens(129, 0)); }, {"129", "128"}));
  Generation bad =
      model.generate(prompt_, {.on_logits = [](auto, auto) { throw Error(ErrorCode::kIo, "disk full"); }});
  drain(good, reply);
  EXPECT_TRUE(fails_with([&] { bad.next(); }, {"disk full"}));
  EXPECT_TRUE(reply == complete(load(), prompt_));
}

// Greedy decoding straight on the scheduler, with `pages` in each pool. Also counts the rows computed.
std::pair<std::vector<Logits>, int64_t> schedule(Runtime& runtime, int64_t pages) {
  PageStore store(runtime.program().pools, std::vector<int64_t>(2, pages));
  Scheduler scheduler(store, runtime.limits(), 3);
  std::vector<Sequence> sequences(3);
  for (int i = 0; i < 3; ++i) {
    sequences[i] = {.tokens = random_tokens(50, i), .first_wanted = 49, .uses_cache = false};
    scheduler.add(sequences[i]);
  }
  std::vector<Logits> logits(3);
  int64_t rows = 0;
  Batch batch;
  for (int running = 3; running > 0; rows += batch.rows()) {
    scheduler.admit();
    const std::vector<Slice>& slices = scheduler.plan(batch);
    runtime.executable().run(batch);
    for (const Slice& slice : slices) {
      if (slice.outputs == 0) continue;
      Sequence& s = *slice.sequence;
      const std::span<const float> row =
          runtime.executable().read(runtime.program().logits, slice.first_output);
      logits[&s - sequences.data()][s.first_wanted++].assign(row.begin(), row.end());
      s.tokens.push_back(static_cast<TokenId>(std::ranges::max_element(row) - row.begin()));
      if (s.tokens.size() < 150) continue;
      scheduler.remove(s);
      --running;
    }
  }
  return {logits, rows};
}

TEST_F(ModelTest, PreemptionRecomputesTheSameBits) {
  Runtime runtime(folder_.path().string(), {.batch_size = 32});
  runtime.load();
  const auto [roomy, roomy_rows] = schedule(runtime, 9);
  const auto [tight, tight_rows] = schedule(runtime, 4);
  EXPECT_EQ(roomy_rows, 3 * 149);
  EXPECT_GT(tight_rows, roomy_rows);
  EXPECT_TRUE(tight == roomy);
}

}  // namespace
}  // namespace telquel::testing
