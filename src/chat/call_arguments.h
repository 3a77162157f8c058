#pragma once

#include "base/json/json.h"
#include "telquel/chat.h"

namespace telquel {

// A call's arguments as an object. Any other text, as of a call that was cut off, becomes {"arguments":
// TEXT}.
inline Json arguments_of(const ToolCall& call) {
  std::optional<Json> parsed = Json::try_parse(call.arguments);
  if (parsed && parsed->is_object()) return std::move(*parsed);
  Json wrapped = Json::object();
  if (!call.arguments.empty()) wrapped.set("arguments", call.arguments);
  return wrapped;
}

}  // namespace telquel
