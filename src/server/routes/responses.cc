#include <algorithm>

#include "server/routes/fields.h"
#include "server/routes/responses_history.h"
#include "server/routes/responses_writer.h"
#include "server/routes/routes.h"

namespace telquel::server {
namespace {

using Kind = Json::Kind;

void read_reasoning(const JsonCursor& reasoning, Conversation& conversation) {
  refuse_any(reasoning, {{"mode", R"("standard")"}});
  set_effort(conversation, reasoning["effort"]);
  const std::string context = reasoning["context"].text_or("auto");
  if (context == "all_turns") {
    default_variable(conversation, "drop_thinking", false);     // DeepSeek's variable
    default_variable(conversation, "preserve_thinking", true);  // Qwen's variable
  } else if (context == "current_turn") {
    std::vector<Message>& messages = conversation.messages;
    for (auto old = std::ranges::find(messages.rbegin(), messages.rend(), Role::kUser, &Message::role);
         old != messages.rend(); ++old)
      old->reasoning.clear();
  } else if (context != "auto") {
    reasoning["context"].refuse("use auto, current_turn or all_turns");
  }
}

std::string read_chosen_tool(const JsonCursor& tool) {
  if (tool["type"].text() != "function" && tool["type"].text() != "custom")
    tool["type"].refuse("only a function or a custom tool can be chosen");
  return ResponseTools::function_name(tool);
}

ReplyRules read_response_rules(const JsonCursor& body) {
  ReplyRules rules;
  rules.parallel_calls = body["parallel_tool_calls"].flag_or(true);
  if (body["text"]) rules.json_schema = read_output_format(body["text"]["format"]);
  const JsonCursor choice = body["tool_choice"];
  if (!choice.is(Kind::kObject)) {
    rules.tool_choice = read_tool_mode(choice);
  } else if (choice["type"].text() == "allowed_tools") {
    rules.tool_choice = read_tool_mode(choice["mode"]);
    for (const JsonCursor& tool : choice["tools"].items())
      rules.allowed_tools.push_back(read_chosen_tool(tool));
    if (rules.allowed_tools.empty()) choice["tools"].reject("must not be empty");
  } else {
    rules.tool_choice = ToolChoice::kRequired;
    rules.allowed_tools = {read_chosen_tool(choice)};
    rules.parallel_calls = false;
  }
  return rules;
}

std::optional<int> read_logprobs(const JsonCursor& body) {
  const int alternatives = static_cast<int>(body["top_logprobs"].integer(0, kMostAlternatives).value_or(0));
  bool wanted = alternatives > 0;
  for (const JsonCursor& extra : body["include"].items())
    wanted |= extra.text() == "message.output_text.logprobs";
  return wanted ? std::optional(alternatives) : std::nullopt;
}

Json repeat_settings(const JsonCursor& body, const ResponseTools& tools) {
  Json settings = Json::object(
      {{"tools", tools.accepted().written()},
       {"tool_choice", body["tool_choice"] ? body["tool_choice"].value().written() : Json("auto")},
       {"parallel_tool_calls", body["parallel_tool_calls"].flag_or(true)},
       {"store", false},
       {"truncation", "disabled"}});
  for (const char* key :
       {"instructions", "max_output_tokens", "metadata", "reasoning", "temperature", "text", "top_p"})
    settings.set(key, body[key].value().written());
  return settings;
}

}  // namespace

GenerationRequest read_response(const JsonCursor& body) {
  refuse_any(body, {{"background", "false", kNothingKept},
                    {"context_management", "[]", "the server never shortens a history"},
                    {"conversation", "", kNothingKept},
                    {"messages", "", "use input"},
                    {"output_config", "", "use text.format and reasoning.effort"},
                    {"output_format", "", "use text.format"},
                    {"previous_response_id", "", kNothingKept},
                    {"prompt", "", kNothingKept},
                    {"system", "", "use instructions"},
                    {"truncation", R"("disabled")", "the server never shortens a history"}});

  GenerationRequest task = read_generation(body);
  ResponsesHistory history = read_responses_history(body);
  history.media.report(task.headers);
  ResponseTools& tools = history.tools;
  task.rules = read_response_rules(body);
  if (history.format) task.rules.json_schema = read_output_format(*history.format);
  for (const std::string& name : task.rules.allowed_tools) tools.offer(name);
  Conversation& conversation =
      task.conversation.emplace(Conversation{.messages = std::move(history.messages),
                                             .tools = tools.functions(),
                                             .variables = read_borrowed_fields(body)});
  if (history.effort) set_effort(conversation, *history.effort);
  if (body["reasoning"]) read_reasoning(body["reasoning"], conversation);
  read_thinking(body["thinking"], task);
  const bool has_verbosity = body["text"] && body["text"]["verbosity"];
  read_verbosity(has_verbosity ? body["text"]["verbosity"] : body["verbosity"], conversation);
  task.history_key = "input";
  task.options.logprobs = read_logprobs(body);
  if (!tools.left_out().empty()) task.headers.emplace_back("Telquel-Unavailable-Tools", tools.left_out());
  Json settings = repeat_settings(body, tools);
  task.writer = make_response_writer(std::move(settings), std::move(tools));
  return task;
}

}  // namespace telquel::server
