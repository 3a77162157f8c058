#include "tokenizer/gguf/pre_tokenizers.h"

#include <fmt/format.h>

#include <string>

#include "base/glob.h"
#include "tokenizer/split_patterns.h"

namespace telquel {
namespace {

constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";

// The pattern of tiktoken's o200k_base.
constexpr std::string_view kO200kWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view kDeepSeekWords =
    R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// The converter names a pre-tokenizer after the first model that gave the same ids for a test text, so a name
// need not be the model's own. DeepSeek V4 is "joyai-llm", and Phi-4, OLMo 2 and Granite 4 are "dbrx".
constexpr auto kNamedPreTokenizers = std::to_array<NamedPreTokenizer>({
    {.names = "gpt-2|phi-2", .ends_with_gpt2_pattern = true},
    {.names = "mpt|olmo", .ends_with_gpt2_pattern = true, .nfc = true},
    {.names = "smollm|starcoder|refact", .patterns = {R"(\p{N})"}, .ends_with_gpt2_pattern = true},
    {.names = "llama-bpe|llama3|llama-v3|lfm2",
     .patterns = {kLlama3Words},
     .ignore_merges = true,
     .add_bos = true},
    {.names = "dbrx|smaug-bpe", .patterns = {kLlama3Words}},
    {.names = "qwen2|deepseek-r1-qwen", .patterns = {kQwen2Words}, .nfc = true},
    {.names = "qwen35", .patterns = {kQwen35Words}, .nfc = true},
    {.names = "tekken|pixtral", .patterns = {kTekkenWords}, .ignore_merges = true, .add_bos = true},
    {.names = "gpt-4o|llama4", .patterns = {kO200kWords}, .ignore_merges = true},
    {.names = "deepseek-v3|joyai-llm",
     .patterns = {R"(\p{N}{1,3})", "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+", kDeepSeekWords}},
    {.names = "deepseek-coder",
     .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+",
                  R"(\p{N})"}},
});

}  // namespace

const NamedPreTokenizer& find_pre_tokenizer(const JsonCursor& name) {
  constexpr std::string_view kAdvice = "give the original model's tokenizer as --tokenizer";
  const std::string given = name.text_or("default");
  for (const NamedPreTokenizer& known : kNamedPreTokenizers) {
    if (matches_glob(known.names, given)) return known;
  }
  if (given != "default") name.refuse(kAdvice);
  name.reject(
      fmt::format(
          "is {}, so the file does not say how to split a text into words; name its pre-tokenizer with --set "
          "tokenizer.ggml.pre=NAME (tekken for Mistral's models, llama-bpe for Llama 3), or {}",
          name ? "'default'" : "missing", kAdvice),
      ErrorCode::kUnsupported);
}

}  // namespace telquel
