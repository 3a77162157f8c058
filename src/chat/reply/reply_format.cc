#include "chat/reply/reply_format.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"

namespace telquel {
namespace {

void add_tools(const std::vector<std::string>& offered, std::vector<Tool>& tools) {
  for (const std::string& json : offered) {
    const Json tool = Json::parse(json, "a tool");
    const Json& function = tool["function"];
    if (!function["name"].is_string() || function["name"].text.empty())
      fail(ErrorCode::kInvalidArgument, "the tool {} has no function.name", quote(json));
    tools.push_back({function["name"].text, function["parameters"], function["strict"].text == "true"});
  }
}

}  // namespace

bool ReplyFormat::may_call() const {
  return syntax.calls != CallStyle::kNone && !tools.empty() && rules.tool_choice != ToolChoice::kNone;
}

bool ReplyFormat::is_constrained() const {
  if (!rules.json_schema.empty()) return true;
  if (tools.empty() || syntax.calls == CallStyle::kNone) return false;
  return rules.tool_choice != ToolChoice::kAuto || !rules.parallel_calls || !rules.allowed_tools.empty() ||
         std::ranges::any_of(tools, &Tool::strict);
}

const Tool* ReplyFormat::find_tool(std::string_view name) const {
  const auto found = std::ranges::find(tools, name, &Tool::name);
  return found != tools.end() ? &*found : nullptr;
}

ReplyFormat make_reply_format(ReplySyntax syntax, const Conversation& conversation, ReplyRules rules) {
  ReplyFormat format{std::move(syntax), std::move(rules)};
  add_tools(conversation.tools, format.tools);
  for (const Message& message : conversation.messages) {
    add_tools(message.tools, format.tools);
    for (const ToolCall& call : message.tool_calls) format.used_ids.push_back(call.id);
  }
  std::set<std::string_view> offered;
  for (const Tool& tool : format.tools) offered.insert(tool.name);
  for (const std::string& name : format.rules.allowed_tools) {
    if (!offered.contains(name))
      fail(ErrorCode::kInvalidArgument, "tool_choice names {}, which is not among the tools", quote(name));
  }
  if (format.rules.tool_choice != ToolChoice::kRequired) return format;
  if (format.tools.empty())
    fail(ErrorCode::kInvalidArgument, "tool_choice demands a call, but there are no tools");
  if (!format.may_call()) {
    fail(ErrorCode::kUnsupported,
         "tool_choice demands a call, but this model's chat format has no tool calls of a known kind");
  }
  return format;
}

}  // namespace telquel
