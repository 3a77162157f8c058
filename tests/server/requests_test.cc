#include <cmath>
#include <functional>

#include "server/body.h"
#include "server/routes/openai.h"
#include "server/routes/routes.h"
#include "support/support.h"

namespace telquel::testing {
namespace {

using Samples = std::vector<std::pair<std::string_view, std::string_view>>;

Samples samples() {
  return {
      {"/v1/completions", R"({"prompt": [[1, 2], "a"], "n": 2, "echo": true, "logprobs": 1, "stop": ["x"],
          "logit_bias": {"1": 2}, "seed": -1, "stream_options": {"include_usage": true}})"},
      {"/v1/chat/completions", R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}],
          "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "f"}}]}},
          "response_format": {"type": "json_schema", "json_schema": {"schema": {}}}, "reasoning": {"effort": "low"},
          "chat_template_kwargs": {"a": 1}, "top_logprobs": 2})"},
      {"/v1/responses",
       R"({"instructions": "a", "text": {"format": {"type": "json_object"}}, "include": ["b"],
          "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "c",
                     "format": {"type": "grammar", "syntax": "lark", "definition": "d"}}]}],
          "tool_choice": {"type": "custom", "name": "c", "namespace": "n"},
          "input": [{"role": "user", "content": [{"type": "input_text", "text": "a"}]},
                    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "a"}]},
                    {"type": "custom_tool_call", "call_id": "1", "name": "c", "input": "a"},
                    {"type": "custom_tool_call_output", "call_id": "1", "output": "a"}]})"},
      {"/v1/messages", R"({"system": [{"type": "text", "text": "x-anthropic-billing-header: a"}],
          "thinking": {"type": "enabled", "budget_tokens": 5}, "output_config": {"effort": "low"},
          "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
          "tools": [{"name": "f", "input_schema": {}, "input_examples": [{}]}], "tool_choice": {"type": "tool", "name": "f"},
          "messages": [{"role": "assistant", "content": [{"type": "thinking", "thinking": "a"},
                                                         {"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
                       {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "a"}]}]})"},
  };
}

void visit(Json& value, const std::function<void(Json&)>& action) {
  action(value);
  for (Json& item : value.items) visit(item, action);
}

TEST(Requests, AnyValueInAnyPlaceIsReadOrRefusedWithAnError) {
  const Json strangers = Json::parse(R"([null, true, -1, 0.5, 1e300, "", "a", [], [null], [[]], {}])", "");
  for (const auto& [path, text] : samples()) {
    const auto read_task = server::find_endpoint(path)->read_task;
    Json body = server::parse_body(text);
    ASSERT_NE(read_task(JsonCursor(body, "")).writer, nullptr);
    int refused = 0;
    visit(body, [&](Json& value) {
      Json own = std::move(value);
      for (const Json& stranger : strangers.items) {
        value = stranger;
        try {
          read_task(JsonCursor(body, ""));
        } catch (const Error&) {
          ++refused;
        }
      }
      value = std::move(own);
    });
    EXPECT_GT(refused, 100) << path;
  }
}

TEST(Requests, ALogprobIsAlwaysAFiniteNumberWithTheDigitsOfAFloat) {
  EXPECT_EQ(server::write_logprob(-INFINITY).dump(), "-9999.0");
  EXPECT_EQ(server::write_logprob(-2.0F).dump(), "-2.0");
  EXPECT_EQ(server::write_logprob(-0.1F).dump(), "-0.1");
}

}  // namespace
}  // namespace telquel::testing
