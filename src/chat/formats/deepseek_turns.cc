#include "chat/formats/deepseek_turns.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/error.h"
#include "chat/variables.h"

namespace telquel::deepseek {
namespace {

using Kind = Json::Kind;

std::optional<bool> read_flag(const Json& variables, std::string_view name) {
  const Json& value = variables[name];
  if (value.is_null()) return std::nullopt;
  if (value.kind != Kind::kBoolean)
    fail(ErrorCode::kInvalidArgument, "{} must be true or false, not {}", name, quote(value.dump()));
  return value.text == "true";
}

// Clients use three names for the thinking switch.
std::optional<bool> read_thinking(const Json& variables) {
  for (const char* name : {"enable_thinking", "thinking"}) {
    if (const std::optional<bool> flag = read_flag(variables, name)) return flag;
  }
  const Json& mode = variables["thinking_mode"];
  if (mode.is_null()) return std::nullopt;
  if (mode.text != "chat" && mode.text != "thinking")
    fail(ErrorCode::kInvalidArgument, "thinking_mode must be chat or thinking, not {}", quote(mode.dump()));
  return mode.text == "thinking";
}

std::vector<Turn> merge_messages(const Conversation& conversation) {
  static const Message kEmptySystem{.role = Role::kSystem};
  if (conversation.messages.empty()) fail(ErrorCode::kInvalidArgument, "the conversation has no messages");
  std::vector<Turn> turns;
  if (!conversation.tools.empty() && conversation.messages[0].role != Role::kSystem)
    turns.push_back({Role::kSystem, {&kEmptySystem}});
  for (const Message& message : conversation.messages) {
    const Role role = message.role == Role::kTool ? Role::kUser : message.role;
    const bool instructs = role == Role::kSystem || role == Role::kDeveloper;
    if (!instructs && (!message.tools.empty() || !message.response_format.empty())) {
      fail(ErrorCode::kInvalidArgument,
           "messages[{}] has tools or a response_format, which belong in a system or developer message",
           &message - conversation.messages.data());
    }
    const bool joins = role == Role::kUser && !turns.empty() && turns.back().role == role &&
                       (message.role == Role::kTool || turns.back().task().empty());
    if (!joins) turns.push_back({.role = role, .tools = message.tools});
    turns.back().messages.push_back(&message);
  }
  turns[0].tools.insert(turns[0].tools.begin(), conversation.tools.begin(), conversation.tools.end());
  return turns;
}

// Sorts each turn's tool results into the order of their calls, leaving the user's texts where they are. A
// result for an unknown call sorts as if it answered the first.
void order_results(std::vector<Turn>& turns) {
  std::map<std::string_view, size_t> places;  // the index of each of the latest calls, by id
  const auto place_of = [&](const Message* result) {
    const auto found = places.find(result->tool_call_id);
    return found != places.end() ? found->second : 0;
  };
  const auto is_result = [](const Message* message) { return message->role == Role::kTool; };
  for (Turn& turn : turns) {
    const std::vector<ToolCall>& calls = turn.messages[0]->tool_calls;
    if (!calls.empty()) places.clear();
    for (size_t i = 0; i < calls.size(); ++i) {
      if (!calls[i].id.empty()) places[calls[i].id] = i;
    }
    std::vector<const Message*> results;
    std::ranges::copy_if(turn.messages, std::back_inserter(results), is_result);
    std::ranges::stable_sort(results, {}, place_of);
    auto next = results.begin();
    for (const Message*& message : turn.messages) {
      if (is_result(message)) message = *next++;
    }
  }
}

}  // namespace

Mode read_mode(const Conversation& conversation) {
  const Json variables = variables_of(conversation);
  const Json& effort = variables["reasoning_effort"];
  if (!effort.is_null() && !effort.is_string())
    fail(ErrorCode::kInvalidArgument, "reasoning_effort must be a string, not {}", quote(effort.dump()));
  const std::string level = effort.text == "none" ? "" : effort.text;
  const bool has_tools = !conversation.tools.empty() ||
                         std::ranges::any_of(conversation.messages, [](auto& m) { return !m.tools.empty(); });
  return {.thinking = read_thinking(variables).value_or(!level.empty()),
          .keeps_reasoning = !read_flag(variables, "drop_thinking").value_or(true) || has_tools,
          .effort = level};
}

std::vector<Turn> arrange_turns(const Conversation& conversation, const Mode& mode) {
  std::vector<Turn> turns = merge_messages(conversation);
  order_results(turns);
  if (!mode.thinking) return turns;

  // Reasoning and developer messages from before the last question are dropped, unless the mode keeps
  // reasoning. `remembered` is the index of the first turn that keeps them.
  size_t remembered = 0;
  for (size_t i = 0; i < turns.size() && !mode.keeps_reasoning; ++i) {
    if (turns[i].asks()) remembered = i;
  }
  std::vector<Turn> kept;
  for (size_t i = 0; i < turns.size(); ++i) {
    if (i < remembered && turns[i].role == Role::kDeveloper) continue;
    const bool answers_task =
        turns[i].role == Role::kAssistant && !kept.empty() && !kept.back().task().empty();
    turns[i].reasons = i >= remembered && !answers_task;
    kept.push_back(std::move(turns[i]));
  }
  return kept;
}

}  // namespace telquel::deepseek
