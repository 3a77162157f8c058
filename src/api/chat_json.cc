#include "api/chat_json.h"

#include <algorithm>
#include <array>

#include "base/json/cursor.h"
#include "chat/request_body.h"

namespace telquel {
namespace {

constexpr std::string_view kOrigin = "the conversation";
constexpr auto kKeys = std::to_array<std::string_view>(
    {"messages", "tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs", "reasoning_effort",
     "add_generation_prompt", "continue_final_message"});

}  // namespace

ChatRequest read_chat_request(std::string_view json) {
  const Json body = Json::parse(json, kOrigin);
  ChatRequest request{read_request_body(body, kOrigin)};
  if (!body.is_object()) return request;

  const JsonCursor fields(body, kOrigin);
  for (const auto& [key, field] : fields.members()) {
    if (std::ranges::count(kKeys, key) == 0) field.reject("is no part of it; pass options apart");
  }
  const JsonCursor choice = fields["tool_choice"];
  request.tools = {
      .choice = choice.is(Json::Kind::kObject) ? choice["function"]["name"].text() : choice.text_or("auto"),
      .parallel = fields["parallel_tool_calls"].flag_or(true)};
  return request;
}

std::string message_to_json(const Message& message) {
  return to_request_body({.messages = {message}})["messages"].items.front().dump();
}

}  // namespace telquel
