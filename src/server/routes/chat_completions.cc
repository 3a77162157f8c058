#include <algorithm>

#include "server/routes/chat_history.h"
#include "server/routes/custom_tools.h"
#include "server/routes/fields.h"
#include "server/routes/openai.h"
#include "server/routes/routes.h"

namespace telquel::server {
namespace {

class ChatWriter final : public ChunkWriter {
 public:
  ChatWriter(const JsonCursor& body, bool has_logprobs, std::set<std::string> custom_tools)
      : ChunkWriter({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, body, has_logprobs),
        custom_tools_(std::move(custom_tools)) {}

  void begin_choice(const Reply& reply) override {
    calls_ = 0;
    emit_chunk(reply, Json::object({{"delta", Json::object({{"role", "assistant"}, {"content", ""}})}}));
  }

  void begin_part(const Reply& reply) override {
    if (reply.part().kind == Part::Kind::kCall && !is_custom(reply.part())) emit_call(reply);
  }

  // A custom (free-text) tool's input is known only once its JSON wrapper is complete, so such a call is sent
  // in one chunk at its end.
  void end_part(const Reply& reply) override {
    if (is_custom(reply.part())) emit_call(reply);
  }

  void extend_part(const Reply& reply, std::string_view text) override {
    if (is_custom(reply.part())) return emit_chunk(reply, empty_change(), reply.choice().fresh_tokens());
    const Part::Kind kind = reply.part().kind;
    Json delta = Json::object();
    if (kind == Part::Kind::kCall) {
      const Json function = Json::object({{"arguments", text}});
      delta.slot("tool_calls").push(Json::object({{"index", calls_ - 1}, {"function", function}}));
    } else {
      delta.set(kind == Part::Kind::kText ? "content" : "reasoning_content", text);
    }
    emit_chunk(reply, Json::object({{"delta", delta}}), reply.choice().fresh_tokens());
  }

 private:
  bool is_custom(const Part& part) const {
    return part.kind == Part::Kind::kCall && custom_tools_.contains(part.name);
  }

  Json write_call(const Part& call) const {
    const char* type = is_custom(call) ? "custom" : "function";
    Json details = Json::object({{"name", call.name}});
    is_custom(call) ? details.set("input", custom_tool_input(call.text))
                    : details.set("arguments", call.text);
    return Json::object({{"id", call.id}, {"type", type}, {type, details}});
  }

  void emit_call(const Reply& reply) {
    const Json call = write_call(reply.part()).set("index", calls_++);
    emit_chunk(reply, Json::object({{"delta", Json::object({{"tool_calls", Json::array({call})}})}}));
  }

  Json whole_choice(const Choice& choice) const override {
    Json calls = Json::array();
    for (const Part& part : choice.parts) {
      if (part.kind == Part::Kind::kCall) calls.push(write_call(part));
    }
    const bool has_calls = std::ranges::count(choice.parts, Part::Kind::kCall, &Part::kind) > 0;
    const std::string content = choice.joined(Part::Kind::kText);
    const std::string reasoning = choice.joined(Part::Kind::kReasoning);
    Json message =
        Json::object({{"role", "assistant"}, {"content", has_calls && content.empty() ? Json() : content}});
    if (!reasoning.empty()) message.set("reasoning_content", reasoning);
    if (has_calls) message.set("tool_calls", calls);
    return Json::object({{"message", message}});
  }

  Json empty_change() const override { return Json::object({{"delta", Json::object()}}); }

  Json logprobs(const Reply& reply, std::span<const ScoredToken> tokens) const override {
    return Json::object({{"content", write_logprobs(reply, tokens)}, {"refusal", nullptr}});
  }

  std::set<std::string> custom_tools_;
  int64_t calls_ = 0;  // tool calls so far in the choice being streamed
};

ReplyRules read_chat_rules(const JsonCursor& body) {
  ReplyRules rules;
  rules.parallel_calls = body["parallel_tool_calls"].flag_or(true);
  rules.json_schema = read_output_format(body["response_format"], "json_schema");
  const JsonCursor choice = body["tool_choice"];
  if (!choice.is(Json::Kind::kObject)) {
    rules.tool_choice = read_tool_mode(choice);
  } else if (const std::string type = choice["type"].text_or("function");
             type == "function" || type == "custom") {
    rules.tool_choice = ToolChoice::kRequired;
    rules.allowed_tools = {choice[type]["name"].text()};
    rules.parallel_calls = false;
  } else if (type == "allowed_tools") {
    rules.tool_choice = read_tool_mode(choice[type]["mode"]);
    for (const JsonCursor& tool : choice[type]["tools"].items())
      rules.allowed_tools.push_back(tool[tool["type"].text_or("function")]["name"].text());
    if (rules.allowed_tools.empty()) choice[type]["tools"].reject("must not be empty");
  } else {
    choice["type"].refuse("use function, custom or allowed_tools");
  }
  return rules;
}

// Reads the reasoning settings, as OpenAI, OpenRouter, Ollama, Qwen and DeepSeek each spell them.
void read_reasoning(const JsonCursor& body, GenerationRequest& task) {
  Conversation& conversation = *task.conversation;
  set_effort(conversation, body["reasoning_effort"]);
  // LM Studio sends "reasoning" as a string.
  if (const JsonCursor level = body["reasoning"]; level.is(Json::Kind::kString)) {
    level.text() == "on" ? set_thinking(conversation, true) : set_effort(conversation, level);
  } else if (const JsonCursor reasoning = body["reasoning"]) {
    set_effort(conversation, reasoning["effort"]);
    if (reasoning["enabled"]) set_thinking(conversation, reasoning["enabled"].flag_or(true));
    refuse_any(reasoning, {{"exclude", "false"}});
    if (reasoning["max_tokens"]) task.options.reasoning_budget = read_limit(reasoning["max_tokens"]);
  }
  if (body["think"].is(Json::Kind::kBoolean)) set_thinking(conversation, body["think"].flag_or(true));
  if (body["enable_thinking"]) set_thinking(conversation, body["enable_thinking"].flag_or(true));
  read_thinking(body["thinking"], task);
}

}  // namespace

GenerationRequest read_chat_completion(const JsonCursor& body) {
  refuse_any(body, {{"audio", "", "replies are text"},
                    {"best_of", "1"},
                    {"echo", "false", "use /v1/completions"},
                    {"function_call", R"("none"|"auto")", "use tool_choice"},
                    {"modalities", R"(["text"])", "replies are text"},
                    {"output_config", "", "use response_format and reasoning_effort"},
                    {"output_format", "", "use response_format"},
                    {"text", "", "use response_format and verbosity"},
                    {"web_search_options", "", "the server runs no tools"}});
  GenerationRequest task = read_generation(body);
  ChatHistory history = read_chat_history(body);
  task.conversation = std::move(history.conversation);
  history.media.report(task.headers);
  task.rules = read_chat_rules(body);
  read_reasoning(body, task);
  read_verbosity(body["verbosity"], *task.conversation);
  task.choices = body["n"].integer(1, kMostChoices).value_or(1);
  const int alternatives = static_cast<int>(body["top_logprobs"].integer(0, kMostAlternatives).value_or(0));
  if (body["logprobs"].flag_or(alternatives > 0)) task.options.logprobs = alternatives;
  task.writer =
      std::make_unique<ChatWriter>(body, task.options.logprobs.has_value(), std::move(history.custom_tools));
  return task;
}

}  // namespace telquel::server
