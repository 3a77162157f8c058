#include "chat/formats/mistral_template.h"

#include <string>

#include "base/error.h"
#include "chat/formats/mistral_encoder.h"
#include "chat/formats/template_encoder.h"
#include "tokenizer/gguf/gguf_tokenizer.h"

namespace telquel {

const Tokenizer* find_mistral_tokenizer(const Tokenizer& tokenizer) {
  const GgufChat* chat = gguf_chat(tokenizer);
  if (chat == nullptr) return has_mistral_format(tokenizer) ? &tokenizer : nullptr;
  // The file may have no template, or only the name of one that is built into llama.cpp.
  if (chat->tekken == nullptr || chat->default_template.value_or("").find('{') == std::string::npos)
    return chat->tekken;
  const Conversation sample{.messages = {{Role::kSystem, "system"},
                                         {Role::kUser, "question"},
                                         {Role::kAssistant, "answer"},
                                         {Role::kUser, "another"}}};
  try {
    const std::string own = make_template_encoder({}, tokenizer)->render(sample);
    return own == make_mistral_encoder(*chat->tekken)->render(sample) ? chat->tekken : nullptr;
  } catch (const Error&) {
    return nullptr;  // the template is then used as any other is, which reports its fault
  }
}

}  // namespace telquel
