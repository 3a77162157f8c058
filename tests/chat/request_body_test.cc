#include "chat/request_body.h"

#include <array>

#include "support/support.h"

namespace telquel::testing {
namespace {

Conversation read_body(std::string_view json) { return read_request_body(Json::parse(json, "body"), "body"); }

TEST(RequestBody, ReadsWhatClientsSend) {
  const Conversation chat =
      read_body(R"({"model": "m", "reasoning_effort": "high", "tools": null, "messages": [
    {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
    {"role": "assistant", "content": null, "reasoning": "r",
     "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": {"z":1,"a":2}}}]},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": [{"type": "text", "text": "t"}]}]}]})");
  ASSERT_EQ(chat.messages.size(), 3);
  EXPECT_EQ(chat.messages[0].role, Role::kDeveloper);
  EXPECT_EQ(chat.messages[0].content, "a\n\nb");
  EXPECT_EQ(chat.messages[1].reasoning, "r");
  EXPECT_EQ(chat.messages[1].tool_calls.at(0).arguments, R"({"z": 1, "a": 2})");
  EXPECT_EQ(chat.messages[2].reasoning, "t");
  EXPECT_EQ(chat.variables, R"({"reasoning_effort": "high"})");
  EXPECT_TRUE(chat.open_reply);
}

TEST(RequestBody, SurvivesARoundTrip) {
  const Json body = Json::parse(R"({"messages": [
    {"role": "developer", "content": "d", "tools": [{"function": {"name": "g"}}],
     "response_format": {"z": 1, "a": 2}, "task": "title"},
    {"role": "latest_reminder", "content": "today"},
    {"role": "assistant", "content": "", "reasoning_content": "r",
     "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"cut"}}]},
    {"role": "tool", "content": "\u0000", "tool_call_id": "1", "name": "f"}],
    "tools": [{"function": {"name": "f", "parameters": {"z": 1, "a": 2}}}],
    "add_generation_prompt": false, "chat_template_kwargs": {"enable_thinking": false}})",
                                "body");
  EXPECT_EQ(to_request_body(read_request_body(body, "body")).dump(), body.dump());
}

TEST(RequestBody, ErrorsNameThePath) {
  const auto cases = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"7", "the request must be an object"},
      {"{}", "messages is missing"},
      {R"(["hi"])", "messages[0] must be an object"},
      {R"([{"role": "robot"}])", "messages[0].role is 'robot'"},
      {R"([{"role": "user", "contents": "a"}])", "messages[0].content is missing"},
      {R"([{"role": "user", "content": 7}])", "messages[0].content must be a string, a list"},
      {R"([{"role": "user", "content": [{"type": "image_url"}]}])", "content[0].type is 'image_url'"},
      {R"([{"role": "assistant", "tool_calls": [{"function": {}}]}])", "tool_calls[0].function.name is"},
      {R"([{"role": "assistant", "wo_eos": true}, {"role": "assistant"}])", "[0].wo_eos belongs in the last"},
      {R"([{"role": "system", "content": "", "tools": [{}]}])", "messages[0].tools[0].function is"},
      {R"({"messages": [], "tools": [{"type": "web_search"}]})", "tools[0].type is 'web_search'"},
      {R"({"messages": [], "continue_final_message": 1})", "continue_final_message must be true or"},
      {R"({"messages": [], "chat_template_kwargs": []})", "chat_template_kwargs must be an object"},
  });
  for (const auto& bad : cases)
    EXPECT_TRUE(fails_with([&] { read_body(bad.first); }, {"body: ", bad.second}));
}

}  // namespace
}  // namespace telquel::testing
