#pragma once

#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/json/json.h"
#include "telquel/chat.h"

namespace telquel {

// Parses Conversation::variables as a JSON object. Throws kInvalidArgument if it is anything else.
inline Json variables_of(const Conversation& conversation) {
  if (conversation.variables.empty()) return Json::object();
  Json variables = Json::parse(conversation.variables, "the conversation's variables");
  if (!variables.is_object())
    fail(ErrorCode::kInvalidArgument, "the conversation's variables must be a JSON object");
  return variables;
}

inline void set_variable(Conversation& conversation, std::string_view key, Json value) {
  Json variables = variables_of(conversation);
  variables.set(key, std::move(value));
  conversation.variables = variables.dump();
}

}  // namespace telquel
