#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "chat/reply_format.h"
#include "server/reply_writer.h"
#include "telquel/chat.h"
#include "telquel/options.h"

namespace telquel::server {

using Prompt = std::variant<std::string, std::vector<TokenId>>;

// What a request asks the model for, whatever its protocol.
struct Task {
  // Either this,
  std::optional<Conversation> conversation;
  ReplyRules rules;
  std::optional<int64_t> reasoning_budget;  // in tokens
  // or these.
  std::vector<Prompt> prompts;
  bool echo = false;

  int64_t choices = 1;  // for each prompt
  GenerateOptions options;
  bool stream = false;
  std::unique_ptr<ReplyWriter> writer;
  Headers headers;  // for the response
};

}  // namespace telquel::server
