#pragma once

#include <string>
#include <vector>

#include "telquel/chat.h"

// What goes into a DeepSeek V4 prompt, and in which order.
namespace telquel::deepseek {

struct Mode {
  bool thinking = false;
  bool keeps_reasoning = false;  // of the replies before the last question too
  std::string effort;            // empty for the default
};

Mode read_mode(const Conversation& conversation);

struct Turn {
  Role role;                             // never kTool
  std::vector<const Message*> messages;  // one, but a user's turn holds a run of texts and tool results
  std::vector<std::string> tools;
  bool reasons = false;  // a question whose reply starts with reasoning, or a reply that shows its own

  bool asks() const { return role == Role::kUser || role == Role::kDeveloper; }
  const std::string& task() const { return messages[0]->task; }
};

// The turns point into `conversation`.
std::vector<Turn> arrange_turns(const Conversation& conversation, const Mode& mode);

}  // namespace telquel::deepseek
