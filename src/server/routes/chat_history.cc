#include "server/routes/chat_history.h"

#include <algorithm>
#include <span>
#include <utility>

#include "chat/request_body.h"
#include "server/routes/custom_tools.h"
#include "server/routes/fields.h"

namespace telquel::server {
namespace {

// The functions below rewrite parts of the body into the form that read_request_body() accepts. Malformed
// parts are left for that function to reject.

Json* member(Json& object, std::string_view key) {
  return object[key].is_null() ? nullptr : &object.slot(key);
}

std::span<Json> items_of(Json& object, std::string_view key) {
  Json* list = member(object, key);
  return list != nullptr && list->is_array() ? std::span(list->items) : std::span<Json>();
}

void replace_media(Json& part, OmittedMedia& media) {
  const std::optional<std::string> placeholder = media.replace(part["type"].text);
  if (!placeholder) return;
  part = Json::object({{"type", "text"}, {"text", *placeholder}});
}

void rewrite_custom_call(Json& call) {
  if (call["type"].text != "custom") return;
  Json function = Json::object({{"name", call["custom"]["name"]}});
  function.set("arguments", custom_tool_arguments(call["custom"]["input"].text));
  call.set("type", "function").set("function", std::move(function));
}

void rewrite_old_call(Json& message) {
  if (message["role"].text == "function") message.set("role", "tool");
  if (message["function_call"].is_null() || !message["tool_calls"].items.empty()) return;
  message.set("tool_calls", Json::array({Json::object({{"function", message["function_call"]}})}));
  message.set("function_call", {});
}

}  // namespace

ChatHistory read_chat_history(const JsonCursor& body) {
  ChatHistory history;
  Json plain = body.object();
  for (Json& message : items_of(plain, "messages")) {
    rewrite_old_call(message);
    for (Json& part : items_of(message, "content")) replace_media(part, history.media);
    for (Json& call : items_of(message, "tool_calls")) rewrite_custom_call(call);
  }
  const std::vector<JsonCursor> tools = body["tools"].items();
  for (size_t i = 0; i < tools.size(); ++i) {
    if (tools[i]["type"].text_or("") != "custom") continue;
    const JsonCursor tool = tools[i]["custom"];
    const JsonCursor format = tool["format"];
    const JsonCursor grammar = format && format["grammar"] ? format["grammar"] : format;
    history.custom_tools.insert(tool["name"].text());
    items_of(plain, "tools")[i] = Json::parse(
        make_custom_tool(tool["name"].text(), tool["description"].text_or(""), grammar), "a tool");
  }
  if (plain["functions"].dump() == "[]") plain.set("functions", {});
  // These values are handled by set_effort(), and must not reach the chat template.
  for (const char* word : {"auto", "default", "off"}) {
    if (plain["reasoning_effort"].text == word) plain.set("reasoning_effort", {});
  }
  history.conversation = read_request_body(plain, "");
  return history;
}

}  // namespace telquel::server
