#include "cli/chat/reasoning_flags.h"

#include "chat/variables.h"

namespace telquel::cli {

void ReasoningFlags::declare(Flags& flags) {
  flags.choice("--thinking", thinking_, {"on", "off"}, "Whether a model that can reason first does so");
  flags.text("--reasoning-effort", "LEVEL", effort_, "One of the model's own levels, such as high");
}

void ReasoningFlags::apply(Conversation& conversation) const {
  if (!thinking_.empty()) set_variable(conversation, "enable_thinking", thinking_ == "on");
  if (!effort_.empty()) set_variable(conversation, "reasoning_effort", effort_);
}

}  // namespace telquel::cli
