#include "chat/formats/mistral_encoder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/json/json.h"
#include "chat/call_ids.h"
#include "chat/formats/continuation.h"
#include "chat/history.h"
#include "chat/paragraphs.h"
#include "chat/roles.h"
#include "chat/variables.h"
#include "tokenizer/models/tekken.h"
#include "tokenizer/streaming/text_stream.h"

namespace telquel {
namespace {

// What each version changed:
//   3   The system text opens the last user turn. Calls and results are JSON.
//   7   System messages have markers and stay in place. Results are text. A reply may hold text and calls.
//   11  A call is a name, an id and arguments between markers. Results are put in the order of the calls.
//   13  Tools come before the first user turn instead of the last. Reasoning is written, and ids are not.
//   15  Settings follow the tools.
constexpr std::array kVersions = {3, 7, 11, 13, 15};

// Consecutive messages of one role.
struct MistralTurn {
  Role role;
  std::vector<const Message*> messages;
};

bool can_reason(const Tokenizer& tokenizer) {
  return tekken_format(tokenizer)->version >= 13 && tokenizer.find("[THINK]") && tokenizer.find("[/THINK]");
}

Json json_or_string(std::string_view text) {
  if (text.empty()) return Json::object();
  std::optional<Json> value = Json::try_parse(text);
  return value ? std::move(*value) : Json(text);
}

// Rebuilds a tool with only the keys that mistral-common writes, in its order.
Json describe_tool(std::string_view json, std::string_view origin) {
  const Json tool = Json::parse(json, origin);
  const Json& given = tool["function"];
  if (!given["name"].is_string())
    fail(ErrorCode::kInvalidArgument, "{}.function.name must be a string", origin);
  Json function = Json::object({{"name", given["name"]}, {"description", given["description"].text}});
  function.set("parameters", given["parameters"].is_null() ? Json::object() : given["parameters"]);
  return Json::object({{"type", "function"}, {"function", function}});
}

// Builds the token ids of one prompt. Each piece of text between control tokens is tokenized separately.
class Writer {
 public:
  Writer(const Tokenizer& tokenizer, const Conversation& conversation)
      : tokenizer_(tokenizer),
        format_(*tekken_format(tokenizer)),
        conversation_(conversation),
        reasons_(can_reason(tokenizer)) {}

  std::vector<TokenId> write() && {
    const std::vector<MistralTurn> turns = gather_turns();
    const MistralTurn* announcing = nullptr;  // the user turn that the tool list is placed before
    for (const MistralTurn& turn : turns) {
      if (turn.role == Role::kUser && (announcing == nullptr || !since(13))) announcing = &turn;
    }
    if (announcing == nullptr && !conversation_.tools.empty())
      fail(ErrorCode::kInvalidArgument, "Mistral's chat format offers tools only with a user's message");

    marker("<s>");
    for (const MistralTurn& turn : turns) {
      if (turn.role == Role::kSystem && since(7)) write_system(turn);
      if (turn.role == Role::kUser) write_user(turn, &turn == announcing);
      if (turn.role == Role::kAssistant)
        write_assistant(turn, &turn == &turns.back() && is_continued(conversation_));
      if (turn.role == Role::kTool) write_results(turn);
    }
    return std::move(ids_);
  }

 private:
  bool since(int version) const { return format_.version >= version; }

  void marker(std::string_view name) {
    const std::optional<TokenId> id = tokenizer_.find(name);
    if (!id || !tokenizer_.is_special(*id)) {
      fail(ErrorCode::kBadFile, "tekken.json is of version v{} but lacks the special token {}",
           format_.version, name);
    }
    ids_.push_back(*id);
  }

  void text(std::string_view text) {
    const std::vector<TokenId> ids = tokenizer_.encode(text, {.add_special = false, .parse_special = false});
    ids_.insert(ids_.end(), ids.begin(), ids.end());
  }

  void block(std::string_view name, std::string_view content) {
    marker(fmt::format("[{}]", name));
    text(content);
    marker(fmt::format("[/{}]", name));
  }

  bool shows_reasoning(const Message& message) const {
    const bool is_prefill = is_continued(conversation_) && &message == &conversation_.messages.back();
    return reasons_ && (!message.reasoning.empty() || (is_prefill && message.content.empty()));
  }

  // Groups consecutive messages of one role into turns. An empty assistant message, as left by a reply that
  // was interrupted before its first token, is dropped.
  std::vector<MistralTurn> gather_turns() const {
    if (conversation_.messages.empty()) fail(ErrorCode::kInvalidArgument, "the conversation has no messages");
    std::vector<MistralTurn> turns;
    for (const Message& message : conversation_.messages) {
      const bool empty = message.content.empty() && message.tool_calls.empty() && !shows_reasoning(message);
      if (message.role == Role::kAssistant && empty) continue;
      if (turns.empty() || turns.back().role != message.role) turns.push_back({message.role});
      turns.back().messages.push_back(&message);
    }
    const auto first =
        std::ranges::find_if(turns, [](const MistralTurn& turn) { return turn.role != Role::kSystem; });
    if (!since(7) && (first == turns.end() || first->role != Role::kUser)) turns.insert(first, {Role::kUser});
    return turns;
  }

  void write_system(const MistralTurn& turn) {
    for (const Message* message : turn.messages) block("SYSTEM_PROMPT", message->content);
  }

  void write_user(const MistralTurn& turn, bool announces) {
    std::string content;
    for (const Message* message : turn.messages) append_paragraph(content, message->content);
    if (announces) write_tools();
    if (announces && since(15)) write_settings();
    block("INST", announces && !since(7) ? system_preamble() + content : content);
  }

  std::string system_preamble() const {
    std::string system;
    for (const Message& message : conversation_.messages) {
      if (message.role == Role::kSystem) append_paragraph(system, message.content);
    }
    return system.empty() ? system : system + "\n\n";
  }

  void write_tools() {
    Json tools = Json::array();
    for (const std::string& tool : conversation_.tools) {
      tools.push(describe_tool(tool, fmt::format("tools[{}]", tools.items.size())));
    }
    if (!tools.items.empty()) block("AVAILABLE_TOOLS", tools.dump());
  }

  void write_settings() {
    constexpr std::string_view kKey = "reasoning_effort";
    std::string effort = variables_of(conversation_)[kKey].text;
    if (effort.empty()) effort = format_.default_effort;
    if (effort.empty() || format_.efforts.empty()) return;
    if (std::ranges::count(format_.efforts, effort) == 0) {
      fail(ErrorCode::kInvalidArgument, "this model has no {} {}; use one of: {}", kKey, quote(effort),
           fmt::format("{}", fmt::join(format_.efforts, ", ")));
    }
    block("MODEL_SETTINGS", Json::object({{kKey, effort}}).dump());
  }

  void write_assistant(const MistralTurn& turn, bool is_unfinished) {
    std::string content;
    std::vector<ToolCall> calls;
    bool reasoned = false;
    for (const Message* message : turn.messages) {
      if (shows_reasoning(*message)) {
        text(std::exchange(content, ""));
        marker("[THINK]");
        text(message->reasoning);
        if (is_unfinished && message == turn.messages.back() && is_reasoning_continued(conversation_)) return;
        marker("[/THINK]");
        reasoned = true;
      }
      append_paragraph(content, message->content);
      calls.insert(calls.end(), message->tool_calls.begin(), message->tool_calls.end());
    }
    if (!reasoned) content.erase(content.find_last_not_of(' ') + 1);
    text(content);
    if (!calls.empty()) since(11) ? write_calls(calls) : write_calls_as_json(calls);
    if (!is_unfinished) marker("</s>");
    for (const ToolCall& call : calls) call_order_[call.id] = calls_made_++;
  }

  void write_calls(const std::vector<ToolCall>& calls) {
    for (const ToolCall& call : calls) {
      marker("[TOOL_CALLS]");
      text(call.name);
      if (!since(13) && !call.id.empty()) {
        marker("[CALL_ID]");
        text(short_id(call.id));
      }
      marker("[ARGS]");
      text(json_or_string(call.arguments).dump());
    }
  }

  void write_calls_as_json(const std::vector<ToolCall>& calls) {
    Json list = Json::array();
    for (const ToolCall& call : calls) {
      Json& object = list.items.emplace_back(Json::object({{"name", call.name}}));
      object.set("arguments", json_or_string(call.arguments));
      if (!call.id.empty()) object.set("id", short_id(call.id));
    }
    marker("[TOOL_CALLS]");
    text(list.dump());
  }

  void write_results(const MistralTurn& turn) {
    std::vector<const Message*> results = turn.messages;
    const auto place_of = [this](const Message* result) {
      const auto call = call_order_.find(result->tool_call_id);
      return call != call_order_.end() ? call->second : calls_made_;
    };
    if (since(11)) std::ranges::stable_sort(results, {}, place_of);
    for (const Message* result : results) write_result(*result);
    call_order_.clear();
  }

  void write_result(const Message& result) {
    marker("[TOOL_RESULTS]");
    if (since(13)) {
      text(result.content);
    } else if (since(7)) {
      text(short_id(result.tool_call_id));
      marker("[TOOL_CONTENT]");
      text(result.content);
    } else {
      Json object = Json::object({{"content", json_or_string(result.content)}});
      text(object.set("call_id", short_id(result.tool_call_id)).dump());
    }
    marker("[/TOOL_RESULTS]");
  }

  const Tokenizer& tokenizer_;
  const TekkenFormat& format_;
  const Conversation& conversation_;
  bool reasons_;
  std::map<std::string, size_t> call_order_;  // each call's index by its id; cleared after a turn of results
  size_t calls_made_ = 0;
  std::vector<TokenId> ids_;
};

class MistralEncoder final : public PromptEncoder {
 public:
  explicit MistralEncoder(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  std::vector<TokenId> encode(const Conversation& conversation) const override {
    Conversation tidy = with_common_roles(conversation);
    if (tekken_format(tokenizer_)->version >= 13) align_results(tidy);
    return Writer(tokenizer_, tidy).write();
  }

  std::string render(const Conversation& conversation) const override {
    return decode(tokenizer_, encode(conversation), /*keep_special=*/true);
  }

  ReplySyntax reply_syntax(const Conversation& /*conversation*/) const override {
    const int version = tekken_format(tokenizer_)->version;
    const bool reasons = can_reason(tokenizer_);
    return {.calls = version >= 11 ? CallStyle::kMistral : CallStyle::kMistralList,
            .writes_call_ids = version < 13,
            .think_open = reasons ? "[THINK]" : "",
            .think_close = reasons ? "[/THINK]" : ""};
  }

  std::vector<std::string> efforts() const override { return tekken_format(tokenizer_)->efforts; }

 private:
  const Tokenizer& tokenizer_;
};

}  // namespace

bool has_mistral_format(const Tokenizer& tokenizer) {
  const TekkenFormat* format = tekken_format(tokenizer);
  return format != nullptr && std::ranges::count(kVersions, format->version) > 0;
}

std::unique_ptr<PromptEncoder> make_mistral_encoder(const Tokenizer& tokenizer) {
  return std::make_unique<MistralEncoder>(tokenizer);
}

}  // namespace telquel
