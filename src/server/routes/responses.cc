#include <algorithm>

#include "chat/paragraphs.h"
#include "chat/roles.h"
#include "server/routes/fields.h"
#include "server/routes/responses_writer.h"
#include "server/routes/routes.h"

namespace telquel::server {
namespace {

using Kind = JsonValue::Kind;

constexpr std::string_view kNothingKept = "the server keeps nothing, so send the whole history as input";

std::string read_text_parts(const Place& content) {
  if (content.is(Kind::kString)) return content.text();
  std::string text;
  for (const Place& part : content.items()) {
    const std::string type = part["type"].text();
    if (type != "text" && type != "refusal" && !type.ends_with("_text"))
      part["type"].refuse("only text parts are");
    append_paragraph(text, part[type == "refusal" ? "refusal" : "text"].text());
  }
  return text;
}

// An assistant's turn comes as an item for its reasoning, for its text and for each call.
Message& assistant_turn(std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != Role::kAssistant)
    messages.push_back({.role = Role::kAssistant});
  return messages.back();
}

void read_said(const Place& item, std::vector<Message>& messages) {
  const std::optional<Role> role = find_role(item["role"].text());
  if (!role || role == Role::kTool) item["role"].refuse("use system, developer, user or assistant");
  if (!item["content"]) item["content"].reject("is missing");
  if (role == Role::kAssistant)
    return append_paragraph(assistant_turn(messages).content, read_text_parts(item["content"]));
  messages.push_back({.role = *role, .content = read_text_parts(item["content"])});
}

void read_item(const Place& item, std::vector<Message>& messages, ResponseTools& tools) {
  const std::string type = item["type"].text_or("message");
  if (type == "message") {
    read_said(item, messages);
  } else if (type == "reasoning") {
    const std::string text = read_text_parts(item["content"]);
    append_paragraph(assistant_turn(messages).reasoning,
                     text.empty() ? read_text_parts(item["summary"]) : text);
  } else if (type == "function_call" || type == "custom_tool_call") {
    assistant_turn(messages).tool_calls.push_back({item["call_id"].text(), ResponseTools::function_name(item),
                                                   type == "function_call"
                                                       ? item["arguments"].text_or("{}")
                                                       : ResponseTools::arguments_of(item["input"].text())});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back({.role = Role::kTool,
                        .content = read_text_parts(item["output"]),
                        .tool_call_id = item["call_id"].text()});
  } else if (type == "tool_search_call") {
    assistant_turn(messages).tool_calls.push_back(
        {item["call_id"].text(), std::string(ResponseTools::kSearch), item["arguments"].value().dump()});
  } else if (type == "tool_search_output") {
    const std::string found = tools.add(item["tools"]);
    messages.push_back(
        {.role = Role::kTool,
         .content = found.empty() ? "No tools were found." : "These tools are available: " + found,
         .tool_call_id = item["call_id"].text()});
  } else if (type == "additional_tools") {
    tools.add(item["tools"]);
  } else {
    item["type"].refuse(type == "item_reference" ? kNothingKept
                                                 : "use messages, reasoning, and calls with their output");
  }
}

std::vector<Message> read_input(const Place& body, ResponseTools& tools) {
  std::vector<Message> messages;
  if (std::string instructions = body["instructions"].text_or(""); !instructions.empty())
    messages.push_back({.role = Role::kSystem, .content = std::move(instructions)});
  const Place input = body["input"];
  if (input.is(Kind::kString)) {
    messages.push_back({.role = Role::kUser, .content = input.text()});
  } else {
    if (!input.is(Kind::kArray)) input.reject("must be a string or a list of items");
    for (const Place& item : input.items()) read_item(item, messages, tools);
  }
  return messages;
}

void read_reasoning(const Place& reasoning, Conversation& conversation) {
  refuse_any(reasoning, {{"mode", R"("standard")"}});
  set_effort(conversation, reasoning["effort"]);
  const std::string context = reasoning["context"].text_or("auto");
  if (context == "all_turns") {
    for (const auto& [name, value] : {std::pair{"drop_thinking", "false"}, {"preserve_thinking", "true"}})
      default_variable(conversation, name, {Kind::kBoolean, value});  // DeepSeek's and Qwen's
  } else if (context == "current_turn") {
    std::vector<Message>& messages = conversation.messages;
    for (auto old = std::ranges::find(messages.rbegin(), messages.rend(), Role::kUser, &Message::role);
         old != messages.rend(); ++old)
      old->reasoning.clear();
  } else if (context != "auto") {
    reasoning["context"].refuse("use auto, current_turn or all_turns");
  }
}

std::string read_chosen_tool(const Place& tool) {
  if (tool["type"].text() != "function" && tool["type"].text() != "custom")
    tool["type"].refuse("only a function or a custom tool can be chosen");
  return ResponseTools::function_name(tool);
}

ReplyRules read_response_rules(const Place& body) {
  ReplyRules rules;
  rules.parallel_calls = body["parallel_tool_calls"].flag_or(true);
  if (body["text"]) rules.json_schema = read_output_format(body["text"]["format"]);
  const Place choice = body["tool_choice"];
  if (!choice.is(Kind::kObject)) {
    rules.tool_choice = read_tool_mode(choice);
  } else if (choice["type"].text() == "allowed_tools") {
    rules.tool_choice = read_tool_mode(choice["mode"]);
    for (const Place& tool : choice["tools"].items()) rules.allowed_tools.push_back(read_chosen_tool(tool));
    if (rules.allowed_tools.empty()) choice["tools"].reject("must not be empty");
  } else {
    rules.tool_choice = ToolChoice::kRequired;
    rules.allowed_tools = {read_chosen_tool(choice)};
    rules.parallel_calls = false;
  }
  return rules;
}

std::optional<int> read_logprobs(const Place& body) {
  const int alternatives = static_cast<int>(body["top_logprobs"].integer(0, kMostAlternatives).value_or(0));
  bool wanted = alternatives > 0;
  for (const Place& extra : body["include"].items()) wanted |= extra.text() == "message.output_text.logprobs";
  return wanted ? std::optional(alternatives) : std::nullopt;
}

JsonText repeat_settings(const Place& body, const ResponseTools& tools) {
  JsonText settings =
      object({{"tools", tools.accepted()},
              {"tool_choice", body["tool_choice"] ? body["tool_choice"].value() : JsonText("auto")},
              {"parallel_tool_calls", body["parallel_tool_calls"].flag_or(true)},
              {"store", false},
              {"truncation", "disabled"}});
  for (const char* key :
       {"instructions", "max_output_tokens", "metadata", "reasoning", "temperature", "text", "top_p"})
    settings.set(key, body[key].value());
  return settings;
}

}  // namespace

Task read_response(const Place& body) {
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

  Task task = read_generation(body);
  ResponseTools tools;
  tools.add(body["tools"]);
  Conversation& conversation = task.conversation.emplace(
      Conversation{.messages = read_input(body, tools), .variables = read_borrowed_fields(body)});
  conversation.tools = tools.functions();
  if (body["reasoning"]) read_reasoning(body["reasoning"], conversation);
  read_thinking(body["thinking"], task);
  const bool has_verbosity = body["text"] && body["text"]["verbosity"];
  read_verbosity(has_verbosity ? body["text"]["verbosity"] : body["verbosity"], conversation);
  task.history_key = "input";
  task.rules = read_response_rules(body);
  task.options.logprobs = read_logprobs(body);
  if (!tools.left_out().empty()) task.headers.emplace_back("Telquel-Unavailable-Tools", tools.left_out());
  JsonText settings = repeat_settings(body, tools);
  task.writer = make_response_writer(std::move(settings), std::move(tools));
  return task;
}

}  // namespace telquel::server
