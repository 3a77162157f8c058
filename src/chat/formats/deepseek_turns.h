#pragma once

#include <string>
#include <vector>

#include "telquel/chat.h"

// Decides which messages go into a DeepSeek V4 prompt, and in which order.
namespace telquel::deepseek {

struct Mode {
  bool thinking = false;
  bool keeps_reasoning = false;  // also keep the reasoning of replies before the last question
  std::string effort;            // the level of reasoning effort; empty for the default
};

Mode read_mode(const Conversation& conversation);

struct Turn {
  Role role;                             // never kTool: tool results go in user turns
  std::vector<const Message*> messages;  // one message, or a user turn's texts and tool results
  std::vector<std::string> tools;
  // The prompt includes this reply's reasoning or, for a question, opens the reasoning of the reply to it.
  bool reasons = false;

  bool asks() const { return role == Role::kUser || role == Role::kDeveloper; }
  const std::string& task() const { return messages[0]->task; }
};

// Groups the messages into the prompt's turns. The turns hold pointers into `conversation`.
std::vector<Turn> arrange_turns(const Conversation& conversation, const Mode& mode);

}  // namespace telquel::deepseek
