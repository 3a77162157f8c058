#include "chat/history.h"

#include <algorithm>
#include <array>
#include <list>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "base/json/json.h"
#include "chat/call_ids.h"
#include "chat/paragraphs.h"

namespace telquel {
namespace {

// Whether a message has fields that are special in DeepSeek's format. Such a message is never merged, or
// turned into a user message.
bool has_extras(const Message& message) {
  return !message.tools.empty() || !message.response_format.empty() || !message.task.empty();
}

bool is_system(const Message& message) { return message.role == Role::kSystem; }

void shorten_ids(Conversation& conversation) {
  for (Message& message : conversation.messages) {
    message.tool_call_id = short_id(message.tool_call_id);
    for (ToolCall& call : message.tool_calls) call.id = short_id(call.id);
  }
}

void wrap_broken_arguments(Conversation& conversation) {
  for (Message& message : conversation.messages) {
    for (ToolCall& call : message.tool_calls) {
      const std::optional<Json> parsed = Json::try_parse(call.arguments);
      if (call.arguments.empty() || (parsed && parsed->is_object())) continue;
      call.arguments = Json::object({{"arguments", call.arguments}}).dump();
    }
  }
}

void drop_empty_replies(Conversation& conversation) {
  std::erase_if(conversation.messages, [](const Message& message) {
    return message.role == Role::kAssistant && message.content.empty() && message.tool_calls.empty();
  });
}

void demote_system(Conversation& conversation) {
  for (Message& message : conversation.messages) {
    if (is_system(message)) message.role = Role::kUser;
  }
}

void open_with_user(Conversation& conversation) {
  const auto first = std::ranges::find_if_not(conversation.messages, is_system);
  if (first != conversation.messages.end() && first->role == Role::kAssistant)
    conversation.messages.insert(first, {.role = Role::kUser});
}

// Qwen3.5's template looks for the user's last message, and refuses a conversation that has none.
void demote_lone_system(Conversation& conversation) {
  if (std::ranges::all_of(conversation.messages, is_system)) demote_system(conversation);
}

void supply_missing_user(Conversation& conversation) {
  if (std::ranges::count(conversation.messages, Role::kUser, &Message::role) == 0)
    open_with_user(conversation);
}

// Splits each assistant message that has several tool calls into one message per call, each followed by the
// call's result.
void separate_calls(Conversation& conversation) {
  std::vector<Message> given = std::exchange(conversation.messages, {});
  for (auto message = given.begin(); message != given.end();) {
    Message reply = std::move(*message++);
    if (reply.tool_calls.size() < 2) {
      conversation.messages.push_back(std::move(reply));
      continue;
    }
    const auto end =
        std::find_if(message, given.end(), [](const Message& m) { return m.role != Role::kTool; });
    std::multimap<std::string, Message*> unclaimed;  // results by call id; equal ids keep their order
    for (auto result = message; result != end; ++result) unclaimed.emplace(result->tool_call_id, &*result);
    std::set<const Message*> claimed;
    for (ToolCall& call : std::exchange(reply.tool_calls, {})) {
      const auto [result, others] = unclaimed.equal_range(call.id);
      reply.tool_calls = {std::move(call)};
      conversation.messages.push_back(std::exchange(reply, {.role = Role::kAssistant}));
      if (result == others) continue;
      claimed.insert(result->second);
      conversation.messages.push_back(std::move(*result->second));
      unclaimed.erase(result);
    }
    for (; message != end; ++message) {
      if (!claimed.contains(&*message)) conversation.messages.push_back(std::move(*message));
    }
  }
}

// Inserts a short reply between tool use and the next user message, since some templates require a text reply
// between any two user turns.
void close_tool_turns(Conversation& conversation) {
  bool in_tool_turn = false;
  for (Message& message : std::exchange(conversation.messages, {})) {
    if (in_tool_turn && message.role == Role::kUser)
      conversation.messages.push_back({.role = Role::kAssistant, .content = "Understood."});
    if (!is_system(message)) in_tool_turn = message.role == Role::kTool || !message.tool_calls.empty();
    conversation.messages.push_back(std::move(message));
  }
}

// Consecutive assistant messages, and all the messages that follow up to the next assistant message.
struct Exchange {
  struct Call {
    const ToolCall* call;
    Message* result = nullptr;
  };
  std::vector<Message*> replies;
  std::vector<Message*> after;
  std::vector<Message*> moved_back;  // results of these calls that arrived after later replies
  std::vector<Call> calls;
  bool has_stray = false;        // has a result that matches no call, so it cannot be reordered
  bool had_late_result = false;  // a late result arrived here, and was moved to an earlier exchange

  bool is_answered() const { return !after.empty() || had_late_result; }
};

// Splits `messages` into exchanges, and pairs each tool result with its call. A result belongs to the latest
// exchange that has a call with its id, even if other replies have come since. Calls that share an id are
// paired with their results in order.
std::vector<Exchange> find_exchanges(std::vector<Message>& messages) {
  struct Waiting {
    size_t exchange = 0;
    std::list<size_t> calls;
  };
  std::map<std::string_view, Waiting> waiting;  // the calls that have no result yet, by id
  std::vector<Exchange> exchanges(1);
  for (Message& message : messages) {
    if (message.role == Role::kAssistant) {
      if (exchanges.back().is_answered()) exchanges.emplace_back();
      Exchange& latest = exchanges.back();
      latest.replies.push_back(&message);
      for (const ToolCall& call : message.tool_calls) {
        Waiting& same_id = waiting[call.id];
        if (same_id.exchange != exchanges.size() - 1) same_id = {exchanges.size() - 1};
        same_id.calls.push_back(latest.calls.size());
        latest.calls.push_back({&call});
      }
      continue;
    }
    const bool is_result = message.role == Role::kTool;
    const auto found = is_result ? waiting.find(message.tool_call_id) : waiting.end();
    if (found == waiting.end() || found->second.calls.empty()) {
      exchanges.back().has_stray = exchanges.back().has_stray || is_result;
      exchanges.back().after.push_back(&message);
      continue;
    }
    Exchange& own = exchanges[found->second.exchange];
    own.calls[found->second.calls.front()].result = &message;
    found->second.calls.pop_front();
    const bool is_late = &own != &exchanges.back();
    (is_late ? own.moved_back : own.after).push_back(&message);
    if (is_late) exchanges.back().had_late_result = true;
  }
  for (Exchange& exchange : exchanges)
    exchange.after.insert(exchange.after.begin(), exchange.moved_back.begin(), exchange.moved_back.end());
  return exchanges;
}

Message no_result_for(const ToolCall& call) {
  return {.role = Role::kTool,
          .content = "No result was returned for this call.",
          .tool_call_id = call.id,
          .name = call.name};
}

// Inserts a placeholder where a late tool result stood before it was moved back to its call. Otherwise the
// model would be asked to reply straight after its own reply.
void answer_in_place_of_late_result(const Exchange& exchange, std::vector<Message>& messages) {
  for (const Exchange::Call& waiting : exchange.calls) messages.push_back(no_result_for(*waiting.call));
  if (exchange.calls.empty())
    messages.push_back(
        {Role::kUser, "The result of an earlier call has arrived, and is shown after that call."});
}

struct Remedy {
  // A sample conversation with the irregularity that `apply` repairs. Each letter is a message: s system, u
  // user, a assistant, e empty reply, c one tool call, 2 two calls, l a call with a long id, b a call with
  // broken arguments, r a tool result.
  std::string_view example;
  void (*apply)(Conversation&);
};

// The history repairs, in the order in which they are applied.
constexpr auto kRemedies = std::to_array<Remedy>({
    {"ulr", shorten_ids},
    {"ubr", wrap_broken_arguments},
    {"ueu", drop_empty_replies},
    {"su", demote_system},
    {"s", demote_lone_system},
    {"uasuau", demote_late_system},
    {"usau", demote_late_system},
    {"ucrs", demote_late_system},
    {"ssu", [](Conversation& c) { merge_adjacent(c, Role::kSystem); }},
    {"uu", [](Conversation& c) { merge_adjacent(c, Role::kUser); }},
    {"uaau", [](Conversation& c) { merge_adjacent(c, Role::kAssistant); }},
    {"au", open_with_user},
    {"a", supply_missing_user},
    {"u2rr", separate_calls},
    {"ucru", close_tool_turns},
});

// Compares the fields that a Remedy can change without changing the number of messages. Used to detect
// whether a Remedy changed a conversation.
bool look_alike(const Message& a, const Message& b) {
  const auto same_call = [](const ToolCall& x, const ToolCall& y) {
    return x.id == y.id && x.arguments == y.arguments;
  };
  return a.role == b.role && a.tool_call_id == b.tool_call_id &&
         std::ranges::equal(a.tool_calls, b.tool_calls, same_call);
}

// A sample conversation for probing a template, and the words that the rendered prompt must contain.
struct Example {
  Conversation conversation;
  std::vector<std::string> contents;  // must appear in this order
  std::vector<std::string> arguments;

  bool is_shown_in(std::string_view prompt) const {
    size_t at = 0;
    for (const std::string& word : contents) at = prompt.find(word, at);
    const auto is_absent = [&](const std::string& word) {
      return prompt.find(word) == std::string_view::npos;
    };
    return at != std::string_view::npos && std::ranges::none_of(arguments, is_absent);
  }
};

Example make_example(std::string_view letters, const Conversation& like) {
  Example example{{.variables = like.variables}};
  if (!like.tools.empty()) example.conversation.tools = {like.tools[0]};
  std::vector<Message>& messages = example.conversation.messages;
  const auto say = [&](Role role) -> Message& {
    const std::string& word = example.contents.emplace_back("content" + std::to_string(messages.size()));
    return messages.emplace_back(Message{role, word});
  };
  const auto call = [&](const std::string& id, const char* ending) {
    const std::string& word =
        example.arguments.emplace_back("argument" + std::to_string(example.arguments.size()));
    return ToolCall{id, "f", R"({"k": ")" + word + ending};
  };
  std::vector<ToolCall> calls;
  for (const char letter : letters) {
    if (letter == 's') say(Role::kSystem);
    if (letter == 'u') say(Role::kUser);
    if (letter == 'a') say(Role::kAssistant);
    if (letter == 'c' || letter == 'b') calls = {call("call00001", letter == 'b' ? "" : "\"}")};
    if (letter == 'l') calls = {call("call_with_a_long_id", "\"}")};
    if (letter == '2') calls = {call("call00001", "\"}"), call("call00002", "\"}")};
    if (letter == 'r') {
      say(Role::kTool).tool_call_id = calls.front().id;
      messages.back().name = "f";
      calls.erase(calls.begin());
    } else if (letter != 's' && letter != 'u' && letter != 'a') {
      messages.push_back({.role = Role::kAssistant, .tool_calls = calls});
    }
  }
  return example;
}

// Whether the template fails on the first remedy's example, but succeeds once `remedies` have repaired it.
bool is_needed(std::span<const Remedy> remedies, const Conversation& like, const TryRender& render) {
  Example example = make_example(remedies[0].example, like);
  if (example.is_shown_in(render(example.conversation).value_or(""))) return false;
  for (const Remedy& remedy : remedies) remedy.apply(example.conversation);
  return example.is_shown_in(render(example.conversation).value_or(""));
}

}  // namespace

Conversation tidy_for_template(Conversation conversation, const TryRender& render) {
  align_results(conversation);
  for (size_t i = 0; i < kRemedies.size(); ++i) {
    Conversation mended = conversation;
    kRemedies[i].apply(mended);
    if (!std::ranges::equal(mended.messages, conversation.messages, look_alike) &&
        is_needed(std::span(kRemedies).subspan(i), conversation, render))
      conversation = std::move(mended);
  }
  return conversation;
}

void merge_adjacent(Conversation& conversation, Role role) {
  std::vector<Message>& merged = conversation.messages;
  for (Message& message : std::exchange(merged, {})) {
    if (merged.empty() || merged.back().role != role || message.role != role || has_extras(merged.back()) ||
        has_extras(message)) {
      merged.push_back(std::move(message));
      continue;
    }
    append_paragraph(merged.back().content, message.content);
    append_paragraph(merged.back().reasoning, message.reasoning);
    std::ranges::move(message.tool_calls, std::back_inserter(merged.back().tool_calls));
  }
}

void align_results(Conversation& conversation) {
  std::vector<Message> given = std::exchange(conversation.messages, {});
  for (const Exchange& exchange : find_exchanges(given)) {
    for (const Message* reply : exchange.replies) conversation.messages.push_back(*reply);
    if (exchange.had_late_result && exchange.after.empty())
      answer_in_place_of_late_result(exchange, conversation.messages);
    auto next = exchange.calls.begin();
    for (Message* message : exchange.after) {
      if (message->role == Role::kTool && !exchange.has_stray) {
        for (; next->result == nullptr; ++next) conversation.messages.push_back(no_result_for(*next->call));
        message = next++->result;
      }
      conversation.messages.push_back(std::move(*message));
    }
  }
}

void demote_late_system(Conversation& conversation) {
  bool is_late = false;
  for (Message& message : conversation.messages) {
    if (is_late && is_system(message) && !has_extras(message)) message.role = Role::kUser;
    is_late = is_late || (!is_system(message) && message.role != Role::kLatestReminder);
  }
}

}  // namespace telquel
