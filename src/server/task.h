#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "chat/reply/reply_format.h"
#include "server/reply_writer.h"
#include "telquel/chat.h"
#include "telquel/options.h"
#include "tokenizer/tokenizer.h"

namespace telquel::server {

using Prompt = std::variant<std::string, std::vector<TokenId>>;

// What a request asks the model to generate, in a form that is independent of the API.
struct GenerationRequest {
  // A chat request sets these fields.
  std::optional<Conversation> conversation;
  std::string_view history_key = "messages";  // the request's key for the conversation, for error messages
  ReplyRules rules;
  // A raw completion sets these instead.
  std::vector<Prompt> prompts;
  RawPromptOptions prompt_options;
  bool echo = false;

  int64_t choices = 1;  // the number of replies to each prompt (the API's `n`)
  GenerateOptions options;
  std::string cache_salt;
  // A digest of cache_salt and the credentials. Only requests with equal digests share the prefix cache.
  std::string cache_scope;
  std::function<void()> on_reply_finished;  // called as the engine finishes each reply
  bool stream = false;
  std::unique_ptr<ReplyWriter> writer;
  Headers headers;  // extra headers for the response

  int64_t replies() const { return choices * (conversation ? 1 : std::ssize(prompts)); }
};

}  // namespace telquel::server
