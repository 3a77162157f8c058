#include "base/error.h"
#include "support/checkpoints.h"
#include "telquel/model.h"

// What a schema allows is judged in tests/e2e/chat/test_structured_output.py.
namespace telquel::testing {
namespace {

constexpr std::string_view kSchema =
    R"({"properties": {"a": {"type": "string", "pattern": "^[b-f]+$", "maxLength": 9},
    "b": {"type": "number", "minimum": -2.5, "maximum": 70}, "c": {"items": {"$ref": "#"}, "maxItems": 2}}, "required": ["a", "b"]})";

struct ShapedReply {
  std::string text;
  std::vector<float> logits;
  bool operator==(const ShapedReply&) const = default;
};

class JsonSchemaTest : public ::testing::Test {
 protected:
  JsonSchemaTest() { write_tiny_model(folder_); }

  Model load(const ModelOptions& options = {}) const {
    std::vector<std::string> tokens;
    for (const char c : std::string_view("{}[],:.-0123456789abcdef")) tokens.emplace_back(1, c);
    tokens.insert(tokens.end(), {R"(\")", R"(\":)", R"(\",\")", R"({\")", "bc", "}]", "10"});
    for (size_t id = 0; id < tokens.size(); ++id) tokens[id] = fmt::format(R"("{}": {})", tokens[id], id);
    folder_.write(
        "tokenizer.json",
        fmt::format(R"({{"decoder": {{"type": "Fuse"}}, "model": {{"vocab": {{{}}}, "merges": []}}}})",
                    fmt::join(tokens, ",")));
    return Model(folder_.path().string(), options);
  }

  static Generation start(const Model& model, uint64_t seed, ShapedReply& reply,
                          std::string_view schema = kSchema) {
    GenerateOptions options{
        .max_tokens = 400, .sampling = {.temperature = 3, .seed = seed}, .json_schema = std::string(schema)};
    options.on_logits = [&reply](int64_t, std::span<const float> row) {
      reply.logits.insert(reply.logits.end(), row.begin(), row.end());
    };
    return model.generate(random_tokens(200, 1, 31), std::move(options));
  }

  static void drain(Generation& generation, ShapedReply& reply) {
    while (const std::optional<Token> token = generation.next()) reply.text += token->text;
  }

  TempFolder folder_;
};

TEST_F(JsonSchemaTest, AReplyIsTheSameAloneAndInABatchWithDrafts) {
  constexpr int kReplies = 6;
  const Model plain = load({.speculation = {.enabled = false}});
  const Model busy = load({.speculation = {.tokens = 3, .draft_model = folder_.path().string()}});
  std::vector<ShapedReply> batched(kReplies);
  std::vector<Generation> generations;
  generations.reserve(kReplies);
  for (int seed = 0; seed < kReplies; ++seed) generations.push_back(start(busy, seed, batched[seed]));
  int64_t accepted = 0;
  for (int seed = 0; seed < kReplies; ++seed) {
    ShapedReply alone;
    Generation generation = start(plain, seed, alone);
    drain(generation, alone);
    drain(generations[seed], batched[seed]);
    EXPECT_TRUE(alone.text.starts_with(R"({")")) << alone.text;
    EXPECT_NE(alone.text.find(R"("a":")"), std::string::npos) << alone.text;
    EXPECT_EQ(alone, batched[seed]);
    accepted += generations[seed].drafts().accepted;
  }
  EXPECT_GT(accepted, 0);
}

TEST_F(JsonSchemaTest, NamesAVocabularyThatCannotSpellTheSchema) {
  ShapedReply reply;
  const Model without = Model(folder_.path().string());
  EXPECT_TRUE(fails_with([&] { start(without, 0, reply); }, {"needs a tokenizer"}));
  Generation generation = start(load(), 0, reply, R"({"const": "z"})");
  EXPECT_TRUE(fails_with([&] { drain(generation, reply); }, {"vocabulary has no token"}));
}

}  // namespace
}  // namespace telquel::testing
