#include "server/routes/chat_history.h"

#include <algorithm>
#include <span>
#include <utility>

#include "chat/request_body.h"
#include "server/routes/custom_tools.h"
#include "server/routes/fields.h"

namespace telquel::server {
namespace {

// The functions below rewrite parts of the body into the form that read_request_body() accepts, and leave it
// to refuse what is malformed.

JsonValue* member(JsonValue& object, std::string_view key) {
  return object[key].is_null() ? nullptr
                               : &object.items[std::ranges::find(object.keys, key) - object.keys.begin()];
}

std::span<JsonValue> items_of(JsonValue& object, std::string_view key) {
  JsonValue* list = member(object, key);
  return list != nullptr && list->kind == JsonValue::Kind::kArray ? std::span(list->items)
                                                                  : std::span<JsonValue>();
}

void replace_media(JsonValue& part, OmittedMedia& media) {
  const std::optional<std::string> placeholder = media.replace(part["type"].text);
  if (!placeholder) return;
  part = JsonValue::object();
  part.set("type", JsonValue::string("text"));
  part.set("text", JsonValue::string(*placeholder));
}

void rewrite_custom_call(JsonValue& call) {
  if (call["type"].text != "custom") return;
  JsonValue function = JsonValue::object();
  function.set("name", call["custom"]["name"]);
  function.set("arguments", JsonValue::string(custom_tool_arguments(call["custom"]["input"].text)));
  call.set("type", JsonValue::string("function"));
  call.set("function", std::move(function));
}

void rewrite_old_call(JsonValue& message) {
  if (message["role"].text == "function") message.set("role", JsonValue::string("tool"));
  if (message["function_call"].is_null() || !message["tool_calls"].items.empty()) return;
  JsonValue call = JsonValue::object();
  call.set("function", message["function_call"]);
  message.set("tool_calls", {.kind = JsonValue::Kind::kArray, .items = {std::move(call)}});
  message.set("function_call", {});
}

}  // namespace

ChatHistory read_chat_history(const Place& body) {
  ChatHistory history;
  JsonValue plain = body.object();
  for (JsonValue& message : items_of(plain, "messages")) {
    rewrite_old_call(message);
    for (JsonValue& part : items_of(message, "content")) replace_media(part, history.media);
    for (JsonValue& call : items_of(message, "tool_calls")) rewrite_custom_call(call);
  }
  const std::vector<Place> tools = body["tools"].items();
  for (size_t i = 0; i < tools.size(); ++i) {
    if (tools[i]["type"].text_or("") != "custom") continue;
    const Place tool = tools[i]["custom"];
    const Place format = tool["format"];
    const Place grammar = format && format["grammar"] ? format["grammar"] : format;
    history.custom_tools.insert(tool["name"].text());
    items_of(plain, "tools")[i] = JsonValue::parse(
        make_custom_tool(tool["name"].text(), tool["description"].text_or(""), grammar), "a tool");
  }
  if (plain["functions"].dump() == "[]") plain.set("functions", {});
  for (const char* word : {"auto", "default", "off"}) {  // the route reads these itself
    if (plain["reasoning_effort"].text == word) plain.set("reasoning_effort", {});
  }
  history.conversation = read_request_body(plain, "");
  return history;
}

}  // namespace telquel::server
