#include "chat/formats/pythonic_history.h"

#include "chat/call_arguments.h"

namespace telquel {
namespace {

// Formats a call as name(key=value), as LFM2's later templates do, but with the double quotes that the
// earlier models use.
std::string pythonic_call(const ToolCall& call) {
  const Json arguments = arguments_of(call);
  std::string text = call.name + '(';
  for (size_t i = 0; i < arguments.keys.size(); ++i) {
    const std::string json = arguments.items[i].dump();
    text += (i > 0 ? ", " : "") + arguments.keys[i] + '=';
    text += json == "true" ? "True" : json == "false" ? "False" : json == "null" ? "None" : json;
  }
  return text + ')';
}

}  // namespace

void write_pythonic_calls(std::string_view source, const Conversation& conversation, jinja::Dict& variables) {
  if (source.find("List of tools: ") == std::string_view::npos ||
      source.find("tool_calls") != std::string_view::npos)
    return;
  jinja::Items messages = variables.find("messages")->items();
  for (size_t i = 0; i < messages.size(); ++i) {
    const std::vector<ToolCall>& calls = conversation.messages[i].tool_calls;
    if (calls.empty()) continue;
    jinja::Dict message = messages[i].dict();
    jinja::Text content = message.find("content")->text();
    for (const ToolCall& call : calls) {
      content.append(&call == calls.data() ? "<|tool_call_start|>[" : ", ");
      content.append(pythonic_call(call), jinja::Origin::kData);
    }
    content.append("]<|tool_call_end|>");
    message.set("content", std::move(content));
    messages[i] = std::move(message);
  }
  variables.set("messages", std::move(messages));
}

}  // namespace telquel
