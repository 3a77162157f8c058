#pragma once

#include <memory>
#include <mutex>

#include "chat/prompt_encoder.h"
#include "text/tokenizer.h"

namespace telquel {

// Chooses a model's prompt encoder: the template that was asked for, else a native format, else the template
// beside the tokenizer. Nothing is read before it is needed, so a broken template stops only a chat.
class ChatFormat {
 public:
  // `template_file` may be empty. `tokenizer` must outlive this.
  ChatFormat(const Tokenizer& tokenizer, Path template_file);

  bool exists() const;

  // Throws if there is none. Any thread may call it.
  const PromptEncoder& encoder() const;

  // For a ReplyParser and a constraint. Throws as encoder() and make_reply_format() do.
  ReplyFormat reply_format(const Conversation& conversation, ReplyRules rules = {}) const;

 private:
  std::unique_ptr<PromptEncoder> make_encoder() const;

  const Tokenizer& tokenizer_;
  Path template_file_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<PromptEncoder> encoder_;
};

}  // namespace telquel
