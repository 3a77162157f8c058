#include "chat/request_body.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json/cursor.h"
#include "chat/paragraphs.h"
#include "chat/roles.h"

namespace telquel {
namespace {

using Kind = Json::Kind;

// Appends a message's content, a string or a list of parts, to `text`. `reasoning` is null except for an
// assistant's message, which alone may have "refusal" parts and Mistral's "thinking" parts.
void read_content(const JsonCursor& content, std::string& text, std::string* reasoning) {
  if (content.is(Kind::kString)) {
    append_paragraph(text, content.text());
    return;
  }
  if (content && !content.is(Kind::kArray)) content.reject("must be a string, a list of parts or null");
  for (const JsonCursor& part : content.items()) {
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
JsonCursor function_of(const JsonCursor& tool) {
  if (tool["type"].text_or("function") != "function") tool["type"].refuse("only functions are");
  JsonCursor function = tool["function"];
  if (function["name"].text().empty()) function["name"].reject("must not be empty");
  return function;
}

ToolCall read_call(const JsonCursor& call) {
  const JsonCursor function = function_of(call);
  const JsonCursor arguments = function["arguments"];
  return {.id = call["id"].text_or(""),
          .name = function["name"].text(),
          .arguments = arguments.is(Kind::kObject) ? arguments.value().dump() : arguments.text_or("{}")};
}

std::vector<std::string> read_tools(const JsonCursor& list) {
  std::vector<std::string> tools;
  for (const JsonCursor& tool : list.items()) {
    const JsonCursor function = function_of(tool);
    if (function["description"]) function["description"].text();
    // PHP and Lua write an empty object as [], and the schema `true` allows anything.
    const Json& parameters = function["parameters"].value();
    const bool says_nothing =
        parameters.text == "true" || (parameters.is_array() && parameters.items.empty());
    if (function["parameters"] && !says_nothing) function["parameters"].object();
    Json plain = tool.value();
    if (says_nothing) {
      Json without = function.value();
      without.set("parameters", Json::object());
      plain.set("function", std::move(without));
    }
    tools.push_back(plain.dump());
  }
  return tools;
}

Message read_message(const JsonCursor& source) {
  const std::optional<Role> role = find_role(source["role"].text());
  if (!role) source["role"].refuse("use system, developer, user, assistant, tool or latest_reminder");
  if (source["function_call"]) source["function_call"].refuse("use tool_calls");

  Message message{.role = *role,
                  .tool_call_id = source["tool_call_id"].text_or(""),
                  .name = source["name"].text_or(""),
                  .tools = read_tools(source["tools"]),
                  .task = source["task"].text_or("")};
  if (const JsonCursor format = source["response_format"]; format && !format.object().keys.empty())
    message.response_format = format.value().dump();
  const bool from_assistant = *role == Role::kAssistant;
  read_content(source["content"], message.content, from_assistant ? &message.reasoning : nullptr);
  if (from_assistant) append_paragraph(message.content, source["refusal"].text_or(""));
  for (const JsonCursor& call : source["tool_calls"].items()) message.tool_calls.push_back(read_call(call));
  if (!from_assistant && !message.tool_calls.empty())
    source["tool_calls"].reject("belongs in an assistant's message");
  // "content" is required, though it may be null, so that a misspelt key is not taken for an empty message.
  if (!from_assistant && !source.value().contains("content")) source["content"].reject("is missing");
  for (const char* key : {"reasoning_content", "reasoning"}) {
    if (from_assistant && message.reasoning.empty()) message.reasoning = source[key].text_or("");
  }
  return message;
}

std::vector<Message> read_messages(const JsonCursor& list) {
  if (!list) list.reject("is missing or null, but must be a list");
  std::vector<Message> messages;
  for (const JsonCursor& message : list.items()) messages.push_back(read_message(message));
  return messages;
}

// Reads whether to continue the last message: from vLLM's continue_final_message, or from a flag on the
// message, as Mistral (prefix), DeepSeek (wo_eos) and Qwen (partial) spell it.
std::optional<bool> read_continuation(const JsonCursor& messages, const JsonCursor& flag) {
  std::optional<bool> continues = flag ? std::optional(flag.flag_or(false)) : std::nullopt;
  const std::vector<JsonCursor> turns = messages.items();
  for (const JsonCursor& turn : turns) {
    for (const char* key : {"prefix", "wo_eos", "partial"}) {
      const bool is_open = turn[key].flag_or(false);
      if (is_open && &turn != &turns.back()) turn[key].reject("belongs in the last message");
      if (turn[key] && &turn == &turns.back() && continues != true) continues = is_open;
    }
  }
  return continues;
}

std::string read_variables(const JsonCursor& request) {
  const JsonCursor given = request["chat_template_kwargs"];
  Json variables = given ? given.object() : Json::object();
  if (const JsonCursor effort = request["reasoning_effort"]; !effort.text_or("").empty())
    variables.set("reasoning_effort", effort.text());
  return variables.keys.empty() ? "" : variables.dump();
}

void set_unless_empty(Json& object, std::string_view key, std::string_view text) {
  if (!text.empty()) object.set(key, text);
}

void set_tools(Json& object, const std::vector<std::string>& tools) {
  for (const std::string& tool : tools) object.slot("tools").push(Json::parse(tool, "a tool"));
}

Json write_call(const ToolCall& call) {
  Json object = Json::object();
  set_unless_empty(object, "id", call.id);
  object.set("type", "function");
  object.set("function", Json::object({{"name", call.name}, {"arguments", call.arguments}}));
  return object;
}

Json write_message(const Message& message) {
  Json object = Json::object({{"role", role_name(message.role)}, {"content", message.content}});
  set_unless_empty(object, "reasoning_content", message.reasoning);
  set_unless_empty(object, "tool_call_id", message.tool_call_id);
  set_unless_empty(object, "name", message.name);
  for (const ToolCall& call : message.tool_calls) object.slot("tool_calls").push(write_call(call));
  set_tools(object, message.tools);
  if (!message.response_format.empty())
    object.set("response_format", Json::parse(message.response_format, "a response format"));
  set_unless_empty(object, "task", message.task);
  return object;
}

}  // namespace

Conversation read_request_body(const Json& body, std::string_view origin) {
  if (body.is_array()) {
    const JsonCursor list(body, origin, "messages");
    return {.messages = read_messages(list), .continue_final_message = read_continuation(list, {Json(), ""})};
  }
  const JsonCursor request(body, origin);
  if (request["functions"]) request["functions"].refuse("use tools");
  if (request["system"]) request["system"].refuse("use a message with the role system");

  return {
      .messages = read_messages(request["messages"]),
      .tools = read_tools(request["tools"]),
      .open_reply = request["add_generation_prompt"].flag_or(true),
      .variables = read_variables(request),
      .continue_final_message = read_continuation(request["messages"], request["continue_final_message"])};
}

Json to_request_body(const Conversation& conversation) {
  Json body = Json::object({{"messages", Json::array()}});
  for (const Message& message : conversation.messages) body.slot("messages").push(write_message(message));
  set_tools(body, conversation.tools);
  if (!conversation.open_reply) body.set("add_generation_prompt", false);
  if (conversation.continue_final_message)
    body.set("continue_final_message", *conversation.continue_final_message);
  if (!conversation.variables.empty())
    body.set("chat_template_kwargs", Json::parse(conversation.variables, "the variables"));
  return body;
}

}  // namespace telquel
