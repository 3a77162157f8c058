#pragma once

#include <string>

#include "base/os/file.h"
#include "cli/chat/reasoning_flags.h"
#include "telquel/model.h"

namespace telquel::cli {

// A conversation with a model, whose replies are printed as they are generated. A method that throws leaves
// the conversation unchanged.
class Dialogue {
 public:
  // Throws if the model cannot chat. `system` may be empty.
  Dialogue(Model model, GenerateOptions options, const std::string& system, ReasoningFlags reasoning);

  // Sends a user message, and prints the reply as it is generated. Ctrl-C ends the reply, and the partial
  // reply stays in the conversation.
  void say(std::string text);

  void reset();
  void save(const Path& path) const;
  void load(const Path& path);

 private:
  Conversation followed_by(std::string text) const;

  Model model_;
  GenerateOptions options_;
  ReasoningFlags reasoning_;
  Conversation opening_;
  Conversation conversation_;
};

}  // namespace telquel::cli
