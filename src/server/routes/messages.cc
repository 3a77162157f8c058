#include "base/error.h"
#include "chat/paragraphs.h"
#include "server/routes/fields.h"
#include "server/routes/messages_writer.h"
#include "server/routes/routes.h"

namespace telquel::server {
namespace {

using Kind = JsonValue::Kind;

std::string read_text_blocks(const Place& content) {
  if (content.is(Kind::kString)) return content.text();
  std::string text;
  for (const Place& block : content.items()) {
    if (block["type"].text() != "text") block["type"].refuse("only text blocks are");
    append_paragraph(text, block["text"].text());
  }
  return text;
}

// Claude Code starts with a line that differs in every request, which would defeat the prefix cache.
std::string read_system(const Place& system) {
  std::string text = read_text_blocks(system);
  if (text.starts_with("x-anthropic-billing-header:"))
    text.erase(0, text.find_first_not_of('\n', text.find('\n')));
  return text;
}

Message read_assistant(const Place& content) {
  Message message{.role = Role::kAssistant};
  for (const Place& block : content.items()) {
    const std::string type = block["type"].text();
    if (type == "text") {
      append_paragraph(message.content, block["text"].text());
    } else if (type == "thinking") {
      append_paragraph(message.reasoning, block["thinking"].text());
    } else if (type == "tool_use") {
      const Place input = block["input"];
      message.tool_calls.push_back({block["id"].text(), block["name"].text(),
                                    input.is(Kind::kObject) ? input.value().dump() : input.text_or("{}")});
    } else if (type != "redacted_thinking") {  // which only its own model can read
      block["type"].refuse("use text, thinking or tool_use");
    }
  }
  return message;
}

// Each result is a message of its own.
void read_user(const Place& content, std::vector<Message>& messages) {
  bool in_text = false;
  for (const Place& block : content.items()) {
    const std::string type = block["type"].text();
    if (type == "text") {
      if (!in_text) messages.push_back({.role = Role::kUser});
      append_paragraph(messages.back().content, block["text"].text());
    } else if (type == "tool_result") {
      messages.push_back({.role = Role::kTool,
                          .content = (block["is_error"].flag_or(false) ? "Error: " : "") +
                                     read_text_blocks(block["content"]),
                          .tool_call_id = block["tool_use_id"].text()});
    } else {
      block["type"].refuse("use text or tool_result");
    }
    in_text = type == "text";
  }
}

std::vector<Message> read_messages(const Place& body) {
  std::vector<Message> messages;
  if (std::string system = read_system(body["system"]); !system.empty())
    messages.push_back({.role = Role::kSystem, .content = std::move(system)});
  const std::vector<Place> turns = body["messages"].items();
  if (turns.empty()) body["messages"].reject("must be a list of at least one message");
  for (const Place& turn : turns) {
    const std::string role = turn["role"].text();
    const Place content = turn["content"];
    if (role != "user" && role != "assistant" && role != "system")
      turn["role"].refuse("use user, assistant or system");
    if (!content.is(Kind::kString) && !content.is(Kind::kArray))
      content.reject("must be a string or a list of blocks");
    if (role == "system") {
      messages.push_back({.role = Role::kSystem, .content = read_system(content)});
    } else if (content.is(Kind::kString)) {
      messages.push_back(
          {.role = role == "user" ? Role::kUser : Role::kAssistant, .content = content.text()});
    } else if (role == "user") {
      read_user(content, messages);
    } else {
      messages.push_back(read_assistant(content));
    }
  }
  return messages;
}

std::string read_tool(const Place& tool) {
  if (tool["type"].text_or("custom") != "custom") tool["type"].refuse("only tools with an input_schema are");
  if (tool["name"].text().empty()) tool["name"].reject("must not be empty");
  std::string description = tool["description"].text_or("");
  for (const Place& example : tool["input_examples"].items())
    append_paragraph(description, "Example input: " + example.object().dump());
  return make_tool(tool["name"].text(), description, tool["input_schema"].object(),
                   tool["strict"].flag_or(false));
}

ReplyRules read_choice_rules(const Place& choice) {
  ReplyRules rules;
  if (!choice) return rules;
  const std::string type = choice["type"].text();
  if (type != "auto" && type != "none" && type != "any" && type != "tool")
    choice["type"].refuse("use auto, none, any or tool");
  rules.tool_choice = type == "tool" ? ToolChoice::kRequired : read_tool_mode(choice["type"]);
  rules.parallel_calls = type != "tool" && !choice["disable_parallel_tool_use"].flag_or(false);
  if (type == "tool") rules.allowed_tools = {choice["name"].text()};
  return rules;
}

// Claude Code sends the edit that keeps everything.
void refuse_edits(const Place& management) {
  if (!management) return;
  for (const Place& edit : management["edits"].items()) {
    const JsonValue& keep = edit["keep"].value();
    if (!edit["type"].text().starts_with("clear_thinking") ||
        (keep.text != "all" && keep["type"].text != "all"))
      edit["type"].refuse("the server never shortens a history");
  }
}

}  // namespace

Task read_message_prompt(const Place& body) {
  refuse_any(body, {{"compaction", "", "the server never shortens a history"},
                    {"container", "", "the server runs no tools"},
                    {"mcp_servers", "[]", "the server runs no tools"},
                    {"reasoning", "", "use thinking and output_config.effort"},
                    {"resumption", ""},
                    {"text", "", "use output_config.format"},
                    {"thread", "", "the server keeps no conversations"},
                    {"top_logprobs", "0", "it belongs to /v1/chat/completions"}});
  refuse_edits(body["context_management"]);
  Task task = read_generation(body);
  Conversation& conversation = task.conversation.emplace(
      Conversation{.messages = read_messages(body), .variables = read_borrowed_fields(body)});
  for (const Place& tool : body["tools"].items()) conversation.tools.push_back(read_tool(tool));
  task.rules = read_choice_rules(body["tool_choice"]);
  if (!body["parallel_tool_calls"].flag_or(true)) task.rules.parallel_calls = false;
  task.rules.json_schema = read_output_format(body["output_format"]);
  if (const Place config = body["output_config"]) {
    refuse_any(config, {{"task_budget", ""}});
    if (config["format"]) task.rules.json_schema = read_output_format(config["format"]);
    const bool thinks = !body["thinking"] || body["thinking"]["type"].text() != "disabled";
    if (thinks) set_effort(conversation, config["effort"]);
  }
  read_thinking(body["thinking"], task);
  read_verbosity(body["verbosity"], conversation);
  return task;
}

Task read_message(const Place& body) {
  Task task = read_message_prompt(body);
  task.writer = make_message_writer();
  return task;
}

}  // namespace telquel::server
