#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json/json.h"
#include "telquel/chat.h"

namespace telquel {

// How a family of models writes a tool call: see docs/guides/tools.md.
enum class CallStyle {
  kNone,
  kMistralList,
  kMistral,
  kDsml,
  kSpacedDsml,
  kHermes,
  kQwenXml,
  kLlama,
  kPythonic
};

// What a chat format says about the reply to one conversation.
struct ReplySyntax {
  CallStyle calls = CallStyle::kNone;
  bool writes_call_ids = false;
  std::string think_open, think_close;  // empty if the reply cannot reason
  bool starts_in_reasoning = false;     // the prompt has written think_open
  bool pads_reasoning = false;          // the line breaks around reasoning are the format's, not the reply's
  std::string prefill;  // content that the prompt has written already, and the reply continues
};

enum class ToolChoice { kAuto, kNone, kRequired };

// What a request demands of its reply.
struct ReplyRules {
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::vector<std::string> allowed_tools;  // by name; empty for all
  bool parallel_calls = true;
  std::string json_schema;  // of the content; empty for free text, {"type": "object"} for any object
};

struct Tool {
  std::string name;
  Json parameters;  // a JSON schema, or null
  bool strict = false;
};

// All that is needed to read a reply, and to constrain it.
struct ReplyFormat {
  ReplySyntax syntax;
  ReplyRules rules;
  std::vector<Tool> tools;
  std::vector<std::string> used_ids;  // of the conversation's calls
  bool keeps_special_tokens = false;  // control tokens that are no markup are spelt out, rather than dropped

  bool may_call() const;
  // Whether the rules or a strict tool rule out some replies, so that decoding follows a grammar.
  bool is_constrained() const;
  const Tool* find_tool(std::string_view name) const;
};

// Throws kInvalidArgument if `rules` demand a tool that `conversation` does not offer, and kUnsupported if
// they demand a call in a format whose calls are not known.
ReplyFormat make_reply_format(ReplySyntax syntax, const Conversation& conversation, ReplyRules rules);

}  // namespace telquel
