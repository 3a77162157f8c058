#include "chat/chat_format.h"

#include <utility>

#include "base/error.h"
#include "chat/formats/continuation.h"
#include "chat/formats/deepseek_encoder.h"
#include "chat/formats/generic_tools.h"
#include "chat/formats/mistral_encoder.h"
#include "chat/formats/mistral_template.h"
#include "chat/formats/template_encoder.h"
#include "chat/formats/template_files.h"
#include "tokenizer/models/tekken.h"

namespace telquel {

ChatFormat::ChatFormat(const Tokenizer& tokenizer, Path template_file)
    : tokenizer_(tokenizer),
      template_file_(std::move(template_file)),
      exists_([this] { return find_format(); }),
      encoder_([this] { return with_continuation(make_encoder()); }) {}

bool ChatFormat::find_format() const {
  return !template_file_.empty() || find_mistral_tokenizer(tokenizer_) != nullptr ||
         has_deepseek_format(tokenizer_) || has_templates(tokenizer_);
}

ReplyFormat ChatFormat::reply_format(const Conversation& conversation, ReplyRules rules) const {
  return make_reply_format(encoder().reply_syntax(conversation), conversation, std::move(rules));
}

std::unique_ptr<PromptEncoder> ChatFormat::make_encoder() const {
  if (const Tokenizer* tekken = template_file_.empty() ? find_mistral_tokenizer(tokenizer_) : nullptr)
    return make_mistral_encoder(*tekken);
  if (template_file_.empty() && has_deepseek_format(tokenizer_)) return make_deepseek_encoder(tokenizer_);
  if (exists()) return with_generic_tools(make_template_encoder(template_file_, tokenizer_));
  if (const TekkenFormat* tekken = tekken_format(tokenizer_)) {
    fail(
        ErrorCode::kUnsupported,
        "the chat format of tekken.json's version v{} is not supported; give a template with --chat-template",
        tekken->version);
  }
  fail(ErrorCode::kNotFound,
       "this model has no chat template, so it may be a base model; use an instruct model, or give a "
       "template with --chat-template");
}

}  // namespace telquel
