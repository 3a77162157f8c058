#include "cli/chat/reasoning_flags.h"

#include "chat/json_value.h"

namespace telquel::cli {

void ReasoningFlags::declare(Flags& flags) {
  flags.choice("--thinking", thinking_, {"on", "off"}, "Whether a model that can reason first does so");
  flags.text("--reasoning-effort", "LEVEL", effort_, "One of the model's own levels, such as high");
}

void ReasoningFlags::apply(Conversation& conversation) const {
  if (!given()) return;
  JsonValue variables = conversation.variables.empty()
                            ? JsonValue::object()
                            : JsonValue::parse(conversation.variables, "the conversation's variables");
  if (!thinking_.empty())
    variables.set("enable_thinking", {JsonValue::Kind::kBoolean, thinking_ == "on" ? "true" : "false"});
  if (!effort_.empty()) variables.set("reasoning_effort", JsonValue::string(effort_));
  conversation.variables = variables.dump();
}

}  // namespace telquel::cli
