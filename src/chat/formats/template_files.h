#pragma once

#include <optional>
#include <string>

#include "base/os/file.h"
#include "jinja/value.h"
#include "tokenizer/gguf/gguf_tokenizer.h"
#include "tokenizer/tokenizer.h"

// Reads chat templates and their variables from a tokenizer's folder, or from the GGUF file that it came
// from.
namespace telquel {

struct TemplateSource {
  std::string text;
  std::string name;  // identifies the template in error messages
};

struct TemplateSources {
  std::optional<TemplateSource> usual;
  std::optional<TemplateSource> for_tools;  // preferred when a conversation has tools
};

TemplateSource read_template_file(const Path& file);

// Whether the tokenizer comes with a template, even a broken one.
bool has_templates(const Tokenizer& tokenizer);

// Chooses templates as AutoTokenizer does: the .jinja files if there are any, and otherwise those in
// tokenizer_config.json. The last resort is chat_template.json, which only transformers' processors read.
TemplateSources read_templates(const Tokenizer& tokenizer);
TemplateSources read_templates(const GgufChat& chat);

// Returns the template variables bos_token, eos_token and the like, each set to its token's text.
jinja::Dict read_token_variables(const Tokenizer& tokenizer);

}  // namespace telquel
