#include "base/error.h"
#include "chat/paragraphs.h"
#include "server/routes/fields.h"
#include "server/routes/routes.h"

namespace telquel::server {
namespace {

using Kind = JsonValue::Kind;

// Clients drop thinking that has no signature. Nothing checks this one.
constexpr std::string_view kSignature = "unsigned";

JsonText write_block(const Part& part) {
  if (part.kind == Part::Kind::kText) return object({{"type", "text"}, {"text", part.text}});
  if (part.kind == Part::Kind::kReasoning)
    return object(
        {{"type", "thinking"}, {"thinking", part.text}, {"signature", part.text.empty() ? "" : kSignature}});
  const std::optional<JsonValue> input = part.is_whole ? JsonValue::try_parse(part.text) : std::nullopt;
  return object(
      {{"type", "tool_use"}, {"id", part.id}, {"name", part.name}, {"input", input ? *input : object()}});
}

JsonText stop_reason(Ending ending) {
  switch (ending) {
    case Ending::kEndOfText:
      return "end_turn";
    case Ending::kStopString:
      return "stop_sequence";
    case Ending::kMaxTokens:
      return "max_tokens";
    case Ending::kContextFull:
      return "model_context_window_exceeded";
    case Ending::kCalls:
      return "tool_use";
    case Ending::kNone:
      break;
  }
  return nullptr;
}

JsonText write_ending(const Choice& choice) {
  return object({{"stop_reason", stop_reason(choice.ending)},
                 {"stop_sequence", choice.ending == Ending::kStopString ? choice.stop_string : JsonText()}});
}

JsonText write_usage(const Usage& usage) {
  return object({{"input_tokens", usage.prompt - usage.cached},
                 {"cache_creation_input_tokens", 0},
                 {"cache_read_input_tokens", usage.cached},
                 {"output_tokens", usage.generated}});
}

bool is_unfinished_call(const Part& part) { return part.kind == Part::Kind::kCall && !part.is_whole; }

// A block has no way to say that its input is unfinished, so such a call is left out.
JsonText write_message(const Reply& reply) {
  JsonText content = array();
  for (const Part& part : reply.choice().parts) {
    if (!is_unfinished_call(part)) content.push(write_block(part));
  }
  return write_ending(reply.choice())
      .set("id", "msg_" + reply.id)
      .set("type", "message")
      .set("role", "assistant")
      .set("model", reply.model)
      .set("content", content)
      .set("usage", write_usage(reply.usage));
}

class MessageWriter final : public ReplyWriter {
 public:
  JsonText whole(const Reply& reply) const override { return write_message(reply); }

  void begin_choice(const Reply& reply) override {
    emit("message_start", object({{"message", write_message(reply)}}));
  }

  void begin_part(const Reply& reply) override {
    emit("content_block_start", place_of(reply).set("content_block", write_block(reply.part())));
  }

  void extend_part(const Reply& reply, std::string_view text) override {
    const Part::Kind kind = reply.part().kind;
    if (kind == Part::Kind::kText) emit_delta(reply, "text_delta", "text", text);
    if (kind == Part::Kind::kReasoning) emit_delta(reply, "thinking_delta", "thinking", text);
    if (kind == Part::Kind::kCall) emit_delta(reply, "input_json_delta", "partial_json", text);
  }

  void end_part(const Reply& reply) override {
    if (reply.part().kind == Part::Kind::kReasoning)
      emit_delta(reply, "signature_delta", "signature", kSignature);
    if (is_unfinished_call(reply.part()) && reply.part().text.empty())
      extend_part(reply, "{");  // no input at all would be read as {}
    emit("content_block_stop", place_of(reply));
  }

  void end(const Reply& reply) override {
    emit("message_delta",
         object({{"delta", write_ending(reply.choice())}, {"usage", write_usage(reply.usage)}}));
    emit("message_stop", object());
  }

  void keep_alive(const Reply& /*reply*/) override { emit("ping", object()); }

  void fail(const Reply& /*reply*/, const Failure& failure) override {
    emit("error", failure.for_anthropic());
  }

 private:
  static JsonText place_of(const Reply& reply) {
    return object({{"index", reply.choice().parts.size() - 1}});
  }

  void emit_delta(const Reply& reply, std::string_view type, std::string_view key, std::string_view text) {
    emit("content_block_delta", place_of(reply).set("delta", object({{"type", type}, {key, text}})));
  }
};

std::string read_text(const Place& content) {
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
  std::string text = read_text(system);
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
      messages.push_back(
          {.role = Role::kTool,
           .content = (block["is_error"].flag_or(false) ? "Error: " : "") + read_text(block["content"]),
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

ReplyRules read_rules(const Place& choice) {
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
  task.rules = read_rules(body["tool_choice"]);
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
  task.writer = std::make_unique<MessageWriter>();
  return task;
}

}  // namespace telquel::server
