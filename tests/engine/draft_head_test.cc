#include <algorithm>

#include "engine/engine.h"
#include "support/tiny_qwen3_5.h"

namespace telquel::testing {
namespace {

using Tokens = std::vector<TokenId>;

class DraftHeadTest : public ::testing::Test {
 protected:
  DraftHeadTest() { write_tiny_qwen3_5(folder_); }

  std::string name() const { return folder_.path().string(); }

  // At a high temperature the shared random numbers decide, so even a random head is often right.
  static GenerateOptions hot(uint64_t seed) {
    return {
        .max_tokens = 90, .sampling = {.temperature = 12, .seed = seed}, .ignore_eos = true, .logprobs = 1};
  }

  static std::vector<Logprobs> scores_of(Engine& engine, Request& request) {
    std::vector<Logprobs> scores;
    while (const std::optional<Token> token = engine.next(request)) scores.push_back(token->logprobs.value());
    return scores;
  }

  // The draft that follows `text`, from a head that is given one token at a time, with no scheduler.
  static Tokens draft_by_hand(Runtime& runtime, Tokens text, size_t length, const Request& request) {
    const Program& head = *runtime.draft_head();
    const size_t known = text.size();
    Sampler sampler({});
    SequenceState state;
    std::vector<float> previous(head.values[head.hidden].width);
    for (size_t position = 0; text.size() < known + length; ++position) {
      Batch batch;
      runtime.pages().release_outside_window(state);
      EXPECT_TRUE(runtime.pages().extend(state, 1, batch.page_copies));
      batch.add_sequence({&text[position], 1}, state.length - 1, 1, state.tables, state.steps);
      batch.inputs = {previous};
      runtime.draft_executable().run(batch);
      if (position + 1 < known) {
        runtime.executable().run(batch);
        std::ranges::copy(runtime.executable().read(runtime.program().hidden, 0), previous.begin());
        continue;
      }
      std::ranges::copy(runtime.draft_executable().read(head.hidden, 0), previous.begin());
      text.push_back(sampler.pick(runtime.draft_executable().read(head.logits, 0), text, request.sampling()));
    }
    runtime.pages().rewind(state, 0);
    return {text.end() - static_cast<ptrdiff_t>(length), text.end()};
  }

  TempFolder folder_;
};

TEST_F(DraftHeadTest, DraftsAreThoseOfTheHeadRunByHandWhateverWasAcceptedBefore) {
  Runtime by_hand(name(), {.threads = 1});
  by_hand.load();
  Engine engine(name(), {.threads = 2, .batch_size = 23, .speculation = {.tokens = 3}});
  const auto company = engine.submit(random_tokens(30, 2), hot(2));
  std::shared_ptr<Request> request;
  std::vector<std::pair<Tokens, Tokens>> drafts;  // each after its text
  GenerateOptions options = hot(1);
  options.on_step = [&](const StepReport& /*step*/) {
    if (!request->draft.empty()) drafts.emplace_back(request->tokens, request->draft);
  };
  request = engine.submit(random_tokens(50, 1), options);
  scores_of(engine, *request);
  ASSERT_GT(request->drafts.accepted, 10);
  ASSERT_GT(request->drafts.checked - request->drafts.accepted, 10);
  for (const auto& [text, draft] : drafts)
    ASSERT_EQ(draft, draft_by_hand(by_hand, text, draft.size(), *request)) << "after " << text.size();
}

TEST_F(DraftHeadTest, NeitherTheHeadNorARecurrentDraftModelChangesAReply) {
  Engine plain(name(), {.threads = 1, .speculation = {.enabled = false}});
  ASSERT_EQ(plain.runtime().draft_head(), nullptr);
  const Tokens prompt = random_tokens(100, 1);
  const std::vector<Logprobs> expected = scores_of(plain, *plain.submit(prompt, hot(1)));
  for (const SpeculationOptions& speculation :
       {SpeculationOptions{.tokens = 1}, {.tokens = 32}, {.tokens = 4, .draft_model = name()}}) {
    Engine engine(name(), {.threads = 1, .speculation = speculation});
    for (const int64_t reused : {0, 64}) {
      const auto request = engine.submit(prompt, hot(1));
      EXPECT_TRUE(scores_of(engine, *request) == expected);
      EXPECT_EQ(request->reused, reused);
      EXPECT_GT(request->drafts.accepted, 10);
    }
    EXPECT_EQ(engine.counters().pages_used, 0);
  }
}

TEST_F(DraftHeadTest, AHeadThatDoesNotFitTheConfigIsLeftOutWithAWarning) {
  std::string weights = read_file(folder_.path() / "model.safetensors");
  folder_.write("model.safetensors", weights.replace(weights.find("mtp.fc."), 7, "mtp.xy."));
  std::string log;
  ModelOptions options{.threads = 1};
  options.reporter.log = [&](LogLevel /*level*/, std::string_view message) { log += message; };
  Engine engine(name(), options);
  EXPECT_EQ(scores_of(engine, *engine.submit(random_tokens(5, 1), hot(1))).size(), 90);
  EXPECT_NE(log.find("the draft head is not used"), std::string::npos);
  EXPECT_NE(log.find("mtp.fc"), std::string::npos);
}

}  // namespace
}  // namespace telquel::testing
