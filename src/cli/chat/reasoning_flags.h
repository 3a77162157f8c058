#pragma once

#include <string>

#include "cli/flags.h"
#include "telquel/chat.h"

namespace telquel::cli {

// --thinking and --reasoning-effort.
class ReasoningFlags {
 public:
  void declare(Flags& flags);
  bool given() const { return !thinking_.empty() || !effort_.empty(); }

  // Sets the variables that the flags give, and keeps the conversation's others.
  void apply(Conversation& conversation) const;

 private:
  std::string thinking_;
  std::string effort_;
};

}  // namespace telquel::cli
