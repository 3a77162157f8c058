#pragma once

#include "base/json/json_value.h"
#include "telquel/chat.h"

namespace telquel {

// A call's arguments as an object. Any other text, as of a call that was cut off, becomes {"arguments":
// TEXT}.
inline JsonValue arguments_of(const ToolCall& call) {
  std::optional<JsonValue> parsed = JsonValue::try_parse(call.arguments);
  if (parsed && parsed->kind == JsonValue::Kind::kObject) return std::move(*parsed);
  JsonValue wrapped = JsonValue::object();
  if (!call.arguments.empty()) wrapped.set("arguments", JsonValue::string(call.arguments));
  return wrapped;
}

}  // namespace telquel
