#pragma once

#include <memory>

#include "base/outcome.h"
#include "chat/formats/prompt_encoder.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// Chooses a model's prompt encoder: the template that was asked for, else a native format, else the template
// beside the tokenizer. The files are read on construction, so a later edit changes nothing, but an error in
// them is thrown only when a chat needs the encoder.
class ChatFormat {
 public:
  // `template_file` may be empty. `tokenizer` must outlive this.
  ChatFormat(const Tokenizer& tokenizer, Path template_file);

  bool exists() const { return exists_.get(); }

  // Throws if there is none. Any thread may call it.
  const PromptEncoder& encoder() const { return *encoder_.get(); }

  // The format of a reply to the conversation, for a ReplyParser and a constraint. Throws as encoder() and
  // make_reply_format() do.
  ReplyFormat reply_format(const Conversation& conversation, ReplyRules rules = {}) const;

 private:
  bool find_format() const;
  std::unique_ptr<PromptEncoder> make_encoder() const;

  const Tokenizer& tokenizer_;
  Path template_file_;
  Outcome<bool> exists_;
  Outcome<std::unique_ptr<PromptEncoder>> encoder_;
};

}  // namespace telquel
