#include "chat/formats/generic_tools.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "chat/call_arguments.h"
#include "chat/formats/template_syntax.h"
#include "chat/history.h"
#include "chat/paragraphs.h"
#include "chat/roles.h"

namespace telquel {
namespace {

std::string offer_in_words(const std::vector<std::string>& tools) {
  std::string text = "You can call these tools:\n<tools>\n";
  for (const std::string& tool : tools) text += Json::parse(tool, "a tool").dump() + '\n';
  return text + R"(</tools>

To call one, write its name and its arguments as JSON between these tags, and then end your reply:
<tool_call>
{"name": "the tool's name", "arguments": {"a parameter": "its value"}}
</tool_call>
Its result will come between <tool_response> tags. If you need no tool, answer in words.)";
}

std::string call_in_words(const ToolCall& call) {
  const Json written = Json::object({{"name", call.name}, {"arguments", arguments_of(call)}});
  return "<tool_call>\n" + written.dump() + "\n</tool_call>";
}

void append_line(std::string& text, std::string_view line) {
  text.append(text.empty() ? "" : "\n").append(line);
}

Conversation with_tools_in_words(Conversation conversation) {
  conversation = with_common_roles(std::move(conversation));
  align_results(conversation);
  std::vector<Message>& messages = conversation.messages;
  bool follows_result = false;
  for (Message& message : std::exchange(messages, {})) {
    for (const ToolCall& call : std::exchange(message.tool_calls, {}))
      append_line(message.content, call_in_words(call));
    const bool is_result = message.role == Role::kTool;
    if (is_result && !follows_result) messages.push_back({.role = Role::kUser});
    if (is_result) {
      append_line(messages.back().content, "<tool_response>\n" + message.content + "\n</tool_response>");
    } else {
      messages.push_back(std::move(message));
    }
    follows_result = is_result;
  }
  if (conversation.tools.empty() || messages.empty()) return conversation;
  if (messages[0].role != Role::kSystem) messages.insert(messages.begin(), {.role = Role::kSystem});
  append_paragraph(messages[0].content, offer_in_words(std::exchange(conversation.tools, {})));
  return conversation;
}

class GenericToolEncoder final : public PromptEncoder {
 public:
  explicit GenericToolEncoder(std::unique_ptr<PromptEncoder> format) : format_(std::move(format)) {}

  std::vector<TokenId> encode(const Conversation& conversation) const override {
    return is_needed(conversation) ? format_->encode(with_tools_in_words(conversation))
                                   : format_->encode(conversation);
  }

  std::string render(const Conversation& conversation) const override {
    return is_needed(conversation) ? format_->render(with_tools_in_words(conversation))
                                   : format_->render(conversation);
  }

  ReplySyntax reply_syntax(const Conversation& conversation) const override {
    if (!is_needed(conversation)) return format_->reply_syntax(conversation);
    ReplySyntax syntax = format_->reply_syntax(with_tools_in_words(conversation));
    syntax.calls = CallStyle::kHermes;
    syntax.writes_call_ids = false;
    return syntax;
  }

  std::vector<std::string> efforts() const override { return format_->efforts(); }

 private:
  // Whether the wrapped format ignores tools, so that they must be described in plain text. The format is
  // probed with fixed examples rather than with the conversation, so that the answer is the same on every
  // turn.
  bool is_needed(const Conversation& conversation) const {
    const auto has_calls = [](const Message& message) { return !message.tool_calls.empty(); };
    if (conversation.tools.empty() && std::ranges::none_of(conversation.messages, has_calls)) return false;
    Conversation question = sample_exchange(conversation);
    question.messages.resize(1);
    const std::optional<std::string> with_tools = try_render(question);
    question.tools.clear();
    const std::optional<std::string> without_tools = try_render(question);
    if (!without_tools || (with_tools && with_tools != without_tools)) return false;
    if (!conversation.tools.empty()) return true;
    // Some templates render tool calls, but leave it to the system message to list the tools.
    return try_render(sample_exchange(conversation)).value_or("").find("sample_tool") == std::string::npos;
  }

  std::optional<std::string> try_render(const Conversation& example) const {
    try {
      return format_->render(example);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  std::unique_ptr<PromptEncoder> format_;
};

}  // namespace

std::unique_ptr<PromptEncoder> with_generic_tools(std::unique_ptr<PromptEncoder> format) {
  return std::make_unique<GenericToolEncoder>(std::move(format));
}

}  // namespace telquel
