#include <algorithm>
#include <memory>

#include "engine/engine.h"
#include "support/checkpoints.h"

namespace telquel::testing {
namespace {

using Tokens = std::vector<TokenId>;

// All that a caller can see of a reply, in the order in which it is shown.
struct DraftedReply {
  struct Call {
    std::string name;
    int64_t position;
    std::vector<float> values;
    bool operator==(const Call&) const = default;
  };
  std::vector<Call> calls;
  Tokens tokens;
  FinishReason ending = FinishReason::kNotFinished;
  DraftCounts drafts;
  int64_t rows = 0;  // computed

  bool same_as(const DraftedReply& other) const {
    return tokens == other.tokens && ending == other.ending && calls == other.calls;
  }
};

GenerateOptions recording(DraftedReply& reply, GenerateOptions options) {
  options.on_logits = [&reply](int64_t position, std::span<const float> row) {
    reply.calls.push_back({"logits", position, {row.begin(), row.end()}});
  };
  options.on_step = [&reply](const StepReport& step) { reply.rows += step.tokens; };
  return options;
}

void drain(Generation& generation, DraftedReply& reply) {
  while (const std::optional<Token> token = generation.next()) reply.tokens.push_back(token->id);
  reply.ending = generation.finish_reason();
  reply.drafts = generation.drafts();
}

DraftedReply complete_drafted(const Model& model, const Tokens& prompt, const GenerateOptions& options) {
  DraftedReply reply;
  Generation generation = model.generate(prompt, recording(reply, options));
  drain(generation, reply);
  return reply;
}

void replace_in_config(const TempFolder& folder, std::string_view from, std::string_view to) {
  std::string config = read_text_file(folder.path() / "config.json");
  folder.write("config.json", config.replace(config.find(from), from.size(), to));
}

const SamplingOptions kGreedy{.temperature = 0};
const SamplingOptions kSampled{.temperature = 1, .seed = 5};
const SamplingOptions kFiltered{
    .repetition_penalty = 1.3, .temperature = 0.8, .top_k = 20, .top_p = 0.9, .min_p = 0.02, .seed = 6};
const SpeculationOptions kOff{.enabled = false};

class SpeculationTest : public ::testing::Test {
 protected:
  SpeculationTest() {
    write_tiny_model(folder_);
    write_tiny_model(cousin_);
    replace_in_config(cousin_, R"("sliding_window": 40)", R"("sliding_window": 30)");
  }

  Model load(const SpeculationOptions& speculation, ModelOptions options = {}) const {
    options.speculation = speculation;
    options.threads = 1;
    options.isa = "portable";  // so that the same drafts hit on every processor
    return Model(folder_.path().string(), options);
  }

  static SpeculationOptions echoes(int tokens) { return {.tokens = tokens}; }
  // Always right.
  SpeculationOptions twin(int tokens) const { return {.tokens = tokens, .draft_model = folder_.path()}; }
  // Often right.
  SpeculationOptions cousin(int tokens) const { return {.tokens = tokens, .draft_model = cousin_.path()}; }

  TempFolder folder_;
  TempFolder cousin_;
  Tokens prompt_ = random_tokens(50, 1);
};

// The replies pass the window, its slack, several pages and a span of attention.
TEST_F(SpeculationTest, ChangesNoBitOfAReply) {
  for (const SamplingOptions& sampling : {kGreedy, kSampled, kFiltered}) {
    const GenerateOptions options{.max_tokens = 500, .sampling = sampling};
    const DraftedReply plain = complete_drafted(load(kOff), prompt_, options);
    ASSERT_EQ(plain.tokens.size(), 500);
    EXPECT_EQ(plain.drafts.checked, 0);
    for (const SpeculationOptions& speculation : {echoes(1), echoes(32), cousin(5)}) {
      const DraftedReply reply = complete_drafted(load(speculation), prompt_, options);
      EXPECT_TRUE(reply.same_as(plain));
      EXPECT_GT(reply.drafts.accepted, 10);
      EXPECT_LT(reply.drafts.accepted, reply.drafts.checked);
      EXPECT_EQ(reply.rows, plain.rows + reply.drafts.checked - reply.drafts.accepted);
    }
    for (const SpeculationOptions& measured : {echoes(0), cousin(0)})
      EXPECT_TRUE(complete_drafted(load(measured), prompt_, options).same_as(plain));
  }
}

// The first draft is planned before any step is timed.
TEST_F(SpeculationTest, IsOnByDefault) {
  Tokens twice = prompt_;
  twice.insert(twice.end(), prompt_.begin(), prompt_.end());
  const Model model(folder_.path().string(), {.isa = "portable"});
  complete_drafted(model, twice, {.max_tokens = 0});  // leaves only the last token to compute
  EXPECT_GT(complete_drafted(model, twice, {.max_tokens = 20}).drafts.checked, 0);
}

TEST_F(SpeculationTest, AModelDraftsForItselfWithoutFault) {
  for (const SamplingOptions& sampling : {kGreedy, kSampled, kFiltered}) {
    const DraftedReply reply =
        complete_drafted(load(twin(9)), prompt_, {.max_tokens = 301, .sampling = sampling});
    EXPECT_EQ(reply.drafts.checked, 270);
    EXPECT_EQ(reply.drafts.accepted, 270);
  }
}

TEST_F(SpeculationTest, AReplyMayEndAnywhereInADraft) {
  const Tokens whole = complete_drafted(load(kOff), prompt_, {.max_tokens = 12, .sampling = kSampled}).tokens;
  const auto check = [&](const ModelOptions& model, GenerateOptions options, FinishReason ending) {
    options.sampling = kSampled;
    const DraftedReply reply = complete_drafted(load(twin(8), model), prompt_, options);
    EXPECT_TRUE(reply.same_as(complete_drafted(load(kOff, model), prompt_, options)));
    EXPECT_EQ(reply.ending, ending);
    return reply.drafts.accepted;
  };
  int64_t before_the_end = 0;
  for (int64_t length = 1; length <= 12; ++length) {
    const int64_t drafted = std::max<int64_t>(0, length - (length > 10 ? 3 : 2));
    EXPECT_EQ(check({}, {.max_tokens = length}, FinishReason::kMaxTokens), drafted);
    EXPECT_EQ(check({.context = 50 + length}, {}, FinishReason::kContextFull), drafted);
    before_the_end += check({.overrides = {{"eos_token_id", std::to_string(whole[length - 1])}}}, {},
                            FinishReason::kEndOfText);
  }
  EXPECT_GT(before_the_end, 0);
}

TEST_F(SpeculationTest, ACallbackMayEndAReplyWithinADraft) {
  for (const bool throws : {false, true}) {
    const Model model = load(twin(8));
    int asked = 0;
    const auto stop_at_the_fifth = [&] {
      if (++asked == 5 && throws) throw Error(ErrorCode::kIo, "disk full");
      return asked == 5;
    };
    DraftedReply reply;
    Generation generation =
        model.generate(prompt_, recording(reply, {.sampling = kSampled, .should_stop = stop_at_the_fifth}));
    EXPECT_EQ(static_cast<bool>(fails_with([&] { drain(generation, reply); }, {"disk full"})), throws);
    EXPECT_EQ(generation.drafts().checked, 8);
    const DraftedReply plain = complete_drafted(load(kOff), prompt_, {.max_tokens = 5, .sampling = kSampled});
    EXPECT_EQ(reply.tokens, plain.tokens);
    EXPECT_TRUE(reply.calls == plain.calls);
  }
}

TEST_F(SpeculationTest, TapsSeeNoRowOfAWrongDraft) {
  const auto tapped = [&](const SpeculationOptions& speculation) {
    DraftedReply reply;
    GenerateOptions options{.max_tokens = 60, .sampling = kSampled, .all_prompt_logits = true};
    options.on_tap = [&](std::string_view name, int64_t position, std::span<const float> values) {
      reply.calls.push_back({std::string(name), position, {values.begin(), values.end()}});
    };
    Generation generation = load(speculation, {.taps = {"*.#"}}).generate(prompt_, recording(reply, options));
    drain(generation, reply);
    return reply;
  };
  const DraftedReply reply = tapped(cousin(6));
  EXPECT_TRUE(reply.same_as(tapped(kOff)));
  EXPECT_GT(reply.drafts.accepted, 0);
  EXPECT_LT(reply.drafts.accepted, reply.drafts.checked);
}

TEST_F(SpeculationTest, ForcedRepliesTakeOneTokenAtATime) {
  const DraftedReply reply = complete_drafted(load(twin(4)), prompt_, {.forced = prompt_});
  EXPECT_EQ(reply.tokens, prompt_);
  EXPECT_EQ(reply.drafts.checked, 0);
}

// The next turn holds the token that ended the reply, where the last step had a wrong guess.
TEST_F(SpeculationTest, TheNextTurnReusesNoRowOfAWrongDraft) {
  for (const SpeculationOptions& speculation : {echoes(7), cousin(7), twin(7)}) {
    const Model model = load(speculation);
    Tokens text = prompt_;
    for (int turn = 0; turn < 12; ++turn) {
      int asked = 0;
      DraftedReply reply;
      Generation generation = model.generate(
          text, recording(reply, {.sampling = kSampled, .should_stop = [&] { return ++asked == 3 + turn; }}));
      drain(generation, reply);
      EXPECT_EQ(generation.reused_tokens(), turn == 0 ? 0 : std::ssize(text) - 2);
      EXPECT_TRUE(reply.calls ==
                  complete_drafted(load(kOff), text, {.max_tokens = 3 + turn, .sampling = kSampled}).calls);
      text.insert(text.end(), reply.tokens.begin(), reply.tokens.end());
      text.push_back(turn);
    }
  }
}

TEST_F(SpeculationTest, RequestsShareTheRowsOfAStep) {
  const GenerateOptions options{.max_tokens = 120, .sampling = kSampled};
  const auto prompt = [](int i) { return random_tokens(30 + 40 * i, i); };
  std::vector<DraftedReply> alone(6);
  for (int i = 0; i < 6; ++i) alone[i] = complete_drafted(load(kOff), prompt(i), options);
  for (const SpeculationOptions& speculation : {echoes(32), cousin(32), echoes(0), cousin(0)}) {
    for (const int batch_size : {3, 11, 512}) {
      const Model model = load(speculation, {.batch_size = batch_size, .parallel = 4});
      std::vector<DraftedReply> replies(6);
      std::vector<Generation> generations;
      generations.reserve(6);
      for (int i = 0; i < 6; ++i)
        generations.push_back(model.generate(prompt(i), recording(replies[i], options)));
      for (int i = 0; i < 6; ++i) {
        drain(generations[i], replies[i]);
        EXPECT_TRUE(replies[i].same_as(alone[i])) << "request " << i << " in steps of " << batch_size;
        EXPECT_TRUE(replies[i].drafts.accepted > 0 || speculation.tokens == 0 || batch_size == 3);
      }
    }
  }
}

TEST_F(SpeculationTest, SurvivesPreemption) {
  const GenerateOptions options{.max_tokens = 140, .sampling = kSampled};
  for (const SpeculationOptions& speculation : {echoes(16), cousin(16)}) {
    Engine engine(
        folder_.path().string(),
        {.isa = "portable", .threads = 1, .context = 192, .parallel = 3, .speculation = speculation});
    SequenceState hoard;  // leaves four of the nine pages
    std::vector<PageCopy> copies;
    ASSERT_TRUE(engine.runtime().pages().extend(hoard, 5 * kPageRows, copies));
    std::vector<DraftedReply> replies(3);
    std::vector<std::shared_ptr<Request>> requests(3);
    for (int i = 0; i < 3; ++i)
      requests[i] = engine.submit(random_tokens(50, i), recording(replies[i], options));
    int64_t recomputed = 0;
    for (int i = 0; i < 3; ++i) {
      while (const std::optional<Token> token = engine.next(*requests[i]))
        replies[i].tokens.push_back(token->id);
      replies[i].ending = requests[i]->finish_reason();
      const DraftedReply plain = complete_drafted(load(kOff), random_tokens(50, i), options);
      EXPECT_TRUE(replies[i].same_as(plain));
      const DraftCounts drafts = requests[i]->drafts;
      EXPECT_GT(drafts.accepted, 0);
      recomputed += replies[i].rows - plain.rows - (drafts.checked - drafts.accepted);
    }
    EXPECT_GT(recomputed, 0);
  }
}

TEST_F(SpeculationTest, AReplyMayOutgrowTheDraftModelsContext) {
  replace_in_config(cousin_, "1200", "70");
  const GenerateOptions options{.max_tokens = 200, .sampling = kSampled};
  const DraftedReply reply = complete_drafted(load(cousin(8)), prompt_, options);
  EXPECT_TRUE(reply.same_as(complete_drafted(load(kOff), prompt_, options)));
  EXPECT_GT(reply.drafts.accepted, 0);
}

TEST_F(SpeculationTest, ADamagedDraftModelIsDroppedWithAWarning) {
  std::string weights = read_file(cousin_.path() / "model.safetensors");
  cousin_.write("model.safetensors", weights.replace(weights.size() - 2, 2, hex("c0 7f")));  // a NaN
  std::vector<std::string> warnings;
  const Reporter reporter{[&](LogLevel level, std::string_view message) {
    if (level == LogLevel::kWarning) warnings.emplace_back(message);
  }};
  const GenerateOptions options{.max_tokens = 40, .sampling = kSampled};
  const DraftedReply reply = complete_drafted(load(cousin(4), {.reporter = reporter}), prompt_, options);
  EXPECT_TRUE(reply.same_as(complete_drafted(load(kOff), prompt_, options)));
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_TRUE(warnings[0].starts_with("draft model: ")) << warnings[0];
}

TEST_F(SpeculationTest, RefusesOptionsThatMakeNoSense) {
  EXPECT_TRUE(fails_with([&] { load(echoes(33)); }, {"33", "32"}));
  EXPECT_TRUE(fails_with([&] { load(echoes(-1)); }, {"-1"}));
  EXPECT_TRUE(fails_with([&] { load({.enabled = false, .draft_model = "x"}); }, {"draft model", "off"}));
}

}  // namespace
}  // namespace telquel::testing
