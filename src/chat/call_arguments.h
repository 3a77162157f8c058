#pragma once

#include "base/json/json.h"
#include "telquel/chat.h"

namespace telquel {

// Returns a tool call's arguments as a JSON object. Text that is not an object, such as the arguments of a
// truncated call, is wrapped as {"arguments": TEXT}.
inline Json arguments_of(const ToolCall& call) {
  std::optional<Json> parsed = Json::try_parse(call.arguments);
  if (parsed && parsed->is_object()) return std::move(*parsed);
  Json wrapped = Json::object();
  if (!call.arguments.empty()) wrapped.set("arguments", call.arguments);
  return wrapped;
}

}  // namespace telquel
