#pragma once

#include <string>

#include "cli/flags.h"
#include "telquel/chat.h"

namespace telquel::cli {

// The command-line flags --thinking and --reasoning-effort.
class ReasoningFlags {
 public:
  void declare(Flags& flags);
  bool given() const { return !thinking_.empty() || !effort_.empty(); }

  // Sets the chat template variables that correspond to the flags, and leaves the other variables unchanged.
  void apply(Conversation& conversation) const;

 private:
  std::string thinking_;
  std::string effort_;
};

}  // namespace telquel::cli
