#pragma once

#include <memory>

#include "base/outcome.h"
#include "chat/formats/prompt_encoder.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// Chooses a model's prompt encoder: `template_file` if given, else a built-in format (Mistral or DeepSeek),
// else the template in the tokenizer's folder. The files are read on construction, so a later edit changes
// nothing, but an error in them is thrown only when a chat needs the encoder.
class ChatFormat {
 public:
  // `template_file` may be an empty path. `tokenizer` must outlive this object.
  ChatFormat(const Tokenizer& tokenizer, Path template_file);

  bool exists() const { return exists_.get(); }

  // Throws if the model has no usable chat format. Thread-safe.
  const PromptEncoder& encoder() const { return *encoder_.get(); }

  // Returns the format of a reply to `conversation`, which is needed to parse the reply and to constrain its
  // decoding. Throws as encoder() and make_reply_format() do.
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
