#pragma once

#include <string>
#include <vector>

#include "telquel/chat.h"

// What goes into a DeepSeek V4 prompt, and in which order.
namespace telquel::deepseek {

struct Mode {
  bool thinking = false;
  bool keeps_reasoning = false;  // also keep the reasoning of replies before the last question
  std::string effort;            // empty for the default
};

Mode read_mode(const Conversation& conversation);

struct Turn {
  Role role;                             // never kTool
  std::vector<const Message*> messages;  // one, or a user turn's run of texts and tool results
  std::vector<std::string> tools;
  bool reasons = false;  // the turn is a reply with its reasoning shown, or a question to such a reply

  bool asks() const { return role == Role::kUser || role == Role::kDeveloper; }
  const std::string& task() const { return messages[0]->task; }
};

// The turns point into `conversation`.
std::vector<Turn> arrange_turns(const Conversation& conversation, const Mode& mode);

}  // namespace telquel::deepseek
