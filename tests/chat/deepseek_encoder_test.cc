#include "chat/formats/deepseek_encoder.h"

#include "support/support.h"

// Prompts are tested with the real vocabulary, in tests/e2e/chat/test_deepseek_chat.py.
namespace telquel::testing {
namespace {

class DeepSeekEncoderTest : public ::testing::Test {
 protected:
  TempFolder folder_;
  std::unique_ptr<Tokenizer> tokenizer_ =
      load_tokenizer(folder_.write("tokenizer.json", R"({"model": {"vocab": {"a": 0}, "merges": []}})"), {});
  std::unique_ptr<PromptEncoder> encoder_ = make_deepseek_encoder(*tokenizer_);
};

TEST_F(DeepSeekEncoderTest, ExpectsReasoningOnlyWhereThePromptOpenedIt) {
  Conversation chat{.messages = {{.content = "q"}}};
  EXPECT_FALSE(encoder_->reply_syntax(chat).starts_in_reasoning);
  chat.variables = R"({"enable_thinking": true})";
  EXPECT_TRUE(encoder_->reply_syntax(chat).starts_in_reasoning);
  chat.messages[0].task = "query";
  EXPECT_FALSE(encoder_->reply_syntax(chat).starts_in_reasoning);
}

TEST_F(DeepSeekEncoderTest, RefusesWhatOnlyAProgramCanSend) {
  const auto refuses = [&](const Conversation& chat, std::string_view words) {
    return fails_with([&] { encoder_->render(chat); }, {words});
  };
  folder_.write("encoding/encoding_dsv4.py", "TOOLS_TEMPLATE = '{tool_schemas}'");
  encoder_ = make_deepseek_encoder(*tokenizer_);
  EXPECT_TRUE(refuses({.messages = {{.content = "caf\xe9"}}}, "not UTF-8"));
  EXPECT_TRUE(refuses({.messages = {{}}, .variables = "[]"}, "must be a JSON object"));
  EXPECT_TRUE(refuses({.messages = {{}}, .tools = {"{"}}, "a tool is not valid JSON"));
  EXPECT_TRUE(refuses({.messages = {{}}, .tools = {R"({"name": "f"})"}}, "no function.name"));
}

}  // namespace
}  // namespace telquel::testing
