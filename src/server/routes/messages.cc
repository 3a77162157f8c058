#include "server/routes/fields.h"
#include "server/routes/messages_history.h"
#include "server/routes/messages_writer.h"
#include "server/routes/routes.h"

namespace telquel::server {
namespace {

ReplyRules read_choice_rules(const JsonCursor& choice) {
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

// Rejects context_management edits, since the server never shortens a history. The exception is
// clear_thinking with "keep": "all", which changes nothing and which Claude Code sends.
void refuse_edits(const JsonCursor& management) {
  if (!management) return;
  for (const JsonCursor& edit : management["edits"].items()) {
    const Json& keep = edit["keep"].value();
    if (!edit["type"].text().starts_with("clear_thinking") ||
        (keep.text != "all" && keep["type"].text != "all"))
      edit["type"].refuse("the server never shortens a history");
  }
}

}  // namespace

GenerationRequest read_message_prompt(const JsonCursor& body) {
  refuse_any(body, {{"compaction", "", "the server never shortens a history"},
                    {"container", "", "the server runs no tools"},
                    {"mcp_servers", "[]", "the server runs no tools"},
                    {"reasoning", "", "use thinking and output_config.effort"},
                    {"resumption", ""},
                    {"text", "", "use output_config.format"},
                    {"thread", "", "the server keeps no conversations"},
                    {"top_logprobs", "0", "it belongs to /v1/chat/completions"}});
  refuse_edits(body["context_management"]);
  GenerationRequest task = read_generation(body);
  MessagesHistory history = read_messages_history(body);
  history.media.report(task.headers);
  Conversation& conversation =
      task.conversation.emplace(Conversation{.messages = std::move(history.messages),
                                             .tools = std::move(history.tools),
                                             .variables = read_borrowed_fields(body)});
  task.rules = read_choice_rules(body["tool_choice"]);
  if (!body["parallel_tool_calls"].flag_or(true)) task.rules.parallel_calls = false;
  task.rules.json_schema = read_output_format(body["output_format"]);
  if (const JsonCursor config = body["output_config"]) {
    refuse_any(config, {{"task_budget", ""}});
    if (config["format"]) task.rules.json_schema = read_output_format(config["format"]);
    const bool thinks = !body["thinking"] || body["thinking"]["type"].text() != "disabled";
    if (thinks) set_effort(conversation, config["effort"]);
  }
  read_thinking(body["thinking"], task);
  read_verbosity(body["verbosity"], conversation);
  return task;
}

GenerationRequest read_message(const JsonCursor& body) {
  GenerationRequest task = read_message_prompt(body);
  task.writer = make_message_writer();
  return task;
}

}  // namespace telquel::server
