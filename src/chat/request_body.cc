#include "chat/request_body.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "chat/paragraphs.h"
#include "chat/place.h"
#include "chat/roles.h"

namespace telquel {
namespace {

using Kind = JsonValue::Kind;

// `reasoning` is null except for an assistant's message, which alone may have refusals and Mistral's
// "thinking" parts.
void read_content(const Place& content, std::string& text, std::string* reasoning) {
  if (content.is(Kind::kString)) {
    append_paragraph(text, content.text());
    return;
  }
  if (content && !content.is(Kind::kArray)) content.reject("must be a string, a list of parts or null");
  for (const Place& part : content.items()) {
    const std::string type = part["type"].text();
    if (type == "text" || type == "input_text" || type == "output_text") {
      append_paragraph(text, part["text"].text());
    } else if (type == "refusal" && reasoning != nullptr) {
      append_paragraph(text, part["refusal"].text());
    } else if (type == "thinking" && reasoning != nullptr) {
      read_content(part["thinking"], *reasoning, nullptr);
    } else {
      part["type"].refuse("only text parts are");
    }
  }
}

// The "function" member of a tool or of a tool call, checked to have a name.
Place function_of(const Place& tool) {
  if (tool["type"].text_or("function") != "function") tool["type"].refuse("only functions are");
  Place function = tool["function"];
  if (function["name"].text().empty()) function["name"].reject("must not be empty");
  return function;
}

ToolCall read_call(const Place& call) {
  const Place function = function_of(call);
  const Place arguments = function["arguments"];
  return {.id = call["id"].text_or(""),
          .name = function["name"].text(),
          .arguments = arguments.is(Kind::kObject) ? arguments.value().dump() : arguments.text_or("{}")};
}

std::vector<std::string> read_tools(const Place& list) {
  std::vector<std::string> tools;
  for (const Place& tool : list.items()) {
    const Place function = function_of(tool);
    if (function["description"]) function["description"].text();
    // PHP and Lua write an empty object as [], and the schema `true` allows anything.
    const JsonValue& parameters = function["parameters"].value();
    const bool says_nothing =
        parameters.text == "true" || (parameters.kind == Kind::kArray && parameters.items.empty());
    if (function["parameters"] && !says_nothing) function["parameters"].object();
    JsonValue plain = tool.value();
    if (says_nothing) {
      JsonValue without = function.value();
      without.set("parameters", JsonValue::object());
      plain.set("function", std::move(without));
    }
    tools.push_back(plain.dump());
  }
  return tools;
}

Message read_message(const Place& source) {
  const std::optional<Role> role = find_role(source["role"].text());
  if (!role) source["role"].refuse("use system, developer, user, assistant, tool or latest_reminder");
  if (source["function_call"]) source["function_call"].refuse("use tool_calls");

  Message message{.role = *role,
                  .tool_call_id = source["tool_call_id"].text_or(""),
                  .name = source["name"].text_or(""),
                  .tools = read_tools(source["tools"]),
                  .task = source["task"].text_or("")};
  if (const Place format = source["response_format"]; format && !format.object().keys.empty())
    message.response_format = format.value().dump();
  const bool from_assistant = *role == Role::kAssistant;
  read_content(source["content"], message.content, from_assistant ? &message.reasoning : nullptr);
  if (from_assistant) append_paragraph(message.content, source["refusal"].text_or(""));
  for (const Place& call : source["tool_calls"].items()) message.tool_calls.push_back(read_call(call));
  if (!from_assistant && !message.tool_calls.empty())
    source["tool_calls"].reject("belongs in an assistant's message");
  // The key is required, though it may be null, so that a misspelt one does not pass for an empty message.
  if (!from_assistant && std::ranges::count(source.value().keys, "content") == 0)
    source["content"].reject("is missing");
  for (const char* key : {"reasoning_content", "reasoning"}) {
    if (from_assistant && message.reasoning.empty()) message.reasoning = source[key].text_or("");
  }
  return message;
}

std::vector<Message> read_messages(const Place& list) {
  if (!list) list.reject("is missing or null, but must be a list");
  std::vector<Message> messages;
  for (const Place& message : list.items()) messages.push_back(read_message(message));
  return messages;
}

// Reads whether to continue the last message: from vLLM's continue_final_message, or from a flag on the
// message, as Mistral (prefix), DeepSeek (wo_eos) and Qwen (partial) spell it.
std::optional<bool> read_continuation(const Place& messages, const Place& flag) {
  std::optional<bool> continues = flag ? std::optional(flag.flag_or(false)) : std::nullopt;
  const std::vector<Place> turns = messages.items();
  for (const Place& turn : turns) {
    for (const char* key : {"prefix", "wo_eos", "partial"}) {
      const bool is_open = turn[key].flag_or(false);
      if (is_open && &turn != &turns.back()) turn[key].reject("belongs in the last message");
      if (turn[key] && &turn == &turns.back() && continues != true) continues = is_open;
    }
  }
  return continues;
}

std::string read_variables(const Place& request) {
  const Place given = request["chat_template_kwargs"];
  JsonValue variables = given ? given.object() : JsonValue::object();
  if (const Place effort = request["reasoning_effort"]; !effort.text_or("").empty())
    variables.set("reasoning_effort", JsonValue::string(effort.text()));
  return variables.keys.empty() ? "" : variables.dump();
}

void set_unless_empty(JsonValue& object, std::string_view key, std::string_view text) {
  if (!text.empty()) object.set(key, JsonValue::string(text));
}

void set_tools(JsonValue& object, const std::vector<std::string>& tools) {
  JsonValue list = JsonValue::array();
  for (const std::string& tool : tools) list.items.push_back(JsonValue::parse(tool, "a tool"));
  if (!tools.empty()) object.set("tools", std::move(list));
}

JsonValue write_call(const ToolCall& call) {
  JsonValue function = JsonValue::object();
  function.set("name", JsonValue::string(call.name));
  function.set("arguments", JsonValue::string(call.arguments));
  JsonValue object = JsonValue::object();
  set_unless_empty(object, "id", call.id);
  object.set("type", JsonValue::string("function"));
  object.set("function", std::move(function));
  return object;
}

JsonValue write_message(const Message& message) {
  JsonValue object = JsonValue::object();
  object.set("role", JsonValue::string(role_name(message.role)));
  object.set("content", JsonValue::string(message.content));
  set_unless_empty(object, "reasoning_content", message.reasoning);
  set_unless_empty(object, "tool_call_id", message.tool_call_id);
  set_unless_empty(object, "name", message.name);
  JsonValue calls = JsonValue::array();
  for (const ToolCall& call : message.tool_calls) calls.items.push_back(write_call(call));
  if (!calls.items.empty()) object.set("tool_calls", std::move(calls));
  set_tools(object, message.tools);
  if (!message.response_format.empty())
    object.set("response_format", JsonValue::parse(message.response_format, "a response format"));
  set_unless_empty(object, "task", message.task);
  return object;
}

}  // namespace

Conversation read_request_body(const JsonValue& body, std::string_view origin) {
  if (body.kind == Kind::kArray) {
    const Place list(body, origin, "messages");
    return {.messages = read_messages(list),
            .continue_final_message = read_continuation(list, {JsonValue(), ""})};
  }
  const Place request(body, origin);
  if (request["functions"]) request["functions"].refuse("use tools");
  if (request["system"]) request["system"].refuse("use a message with the role system");

  return {
      .messages = read_messages(request["messages"]),
      .tools = read_tools(request["tools"]),
      .open_reply = request["add_generation_prompt"].flag_or(true),
      .variables = read_variables(request),
      .continue_final_message = read_continuation(request["messages"], request["continue_final_message"])};
}

JsonValue to_request_body(const Conversation& conversation) {
  JsonValue messages = JsonValue::array();
  for (const Message& message : conversation.messages) messages.items.push_back(write_message(message));

  JsonValue body = JsonValue::object();
  body.set("messages", std::move(messages));
  set_tools(body, conversation.tools);
  if (!conversation.open_reply) body.set("add_generation_prompt", {Kind::kBoolean, "false"});
  if (conversation.continue_final_message)
    body.set("continue_final_message",
             {Kind::kBoolean, *conversation.continue_final_message ? "true" : "false"});
  if (!conversation.variables.empty())
    body.set("chat_template_kwargs", JsonValue::parse(conversation.variables, "the variables"));
  return body;
}

}  // namespace telquel
