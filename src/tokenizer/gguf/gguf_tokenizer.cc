#include "tokenizer/gguf/gguf_tokenizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/glob.h"
#include "base/os/memory.h"
#include "base/utf8.h"
#include "formats/shard_names.h"
#include "tokenizer/gguf/models.h"

namespace telquel {
namespace {

// The keys under tokenizer.ggml that every kind of vocabulary either honours, or has no use for.
constexpr std::string_view kCommonGgufKeys =
    "model|pre|tokens|token_type|token_type_count|scores|merges|*_token_id|*_token_ids|suppress_tokens|"
    "add_bos_token|add_eos_token|add_sep_token|clean_spaces";

// The end tokens that published models list in generation_config.json. A GGUF file usually keeps one.
constexpr auto kTurnEnds = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<｜end▁of▁sentence｜>",
     "<|end|>", "<|return|>", "<|call|>", "<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>"});

// A tokenizer of any kind, with the chat settings of the file that it came from.
class GgufTokenizer final : public Tokenizer {
 public:
  GgufTokenizer(std::unique_ptr<Tokenizer> inner, GgufChat chat)
      : inner_(std::move(inner)), chat_(std::move(chat)) {}

  const GgufChat& chat() const { return chat_; }

  std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options) const override {
    return inner_->encode(text, options);
  }
  EncodeOptions prompt_options() const override { return inner_->prompt_options(); }
  std::string bytes(TokenId id, bool starts_text) const override { return inner_->bytes(id, starts_text); }
  TokenId size() const override { return inner_->size(); }
  bool contains(TokenId id) const override { return inner_->contains(id); }
  bool is_special(TokenId id) const override { return inner_->is_special(id); }
  bool is_added(TokenId id) const override { return inner_->is_added(id); }
  std::optional<TokenId> find(std::string_view token) const override { return inner_->find(token); }
  std::optional<TokenId> bos() const override { return inner_->bos(); }
  std::optional<TokenId> eos() const override { return inner_->eos(); }

 private:
  std::unique_ptr<Tokenizer> inner_;
  GgufChat chat_;
};

bool is_known_key(std::string_view key, const Json& value, std::string_view model) {
  constexpr std::string_view kGgml = "tokenizer.ggml.";
  if (!key.starts_with(kGgml))
    return matches_glob("*.chat_template|*.chat_templates|*.chat_template.*|*.huggingface.json", key);
  key.remove_prefix(kGgml.size());
  if (matches_glob(kCommonGgufKeys, key)) return true;
  // A step that is turned off needs no support.
  if ((value.text == "false" && matches_glob("add_*|normalizer.*|remove_extra_whitespaces", key)) ||
      (value.text == "never" && key == "metaspace.prepend_scheme"))
    return true;
  if (model == "llama")
    return matches_glob("add_space_prefix|metaspace.prepend_scheme|remove_extra_whitespaces", key);
  return matches_glob("normalizer.nfc|normalizer.lowercase", key);
}

void refuse_unknown_keys(const StoredVocabulary& stored, const Reporter& reporter, bool force) {
  const std::string model = stored.setting("model").text();
  // With any other pattern, a byte-level tokenizer would put the space before every word.
  const bool may_prefix = model == "gpt2" && matches_glob("gpt-2|phi-2", stored.setting("pre").text_or(""));
  for (const std::string& key : stored.metadata().keys) {
    if (!key.starts_with("tokenizer.") || !stored.has(key) ||
        is_known_key(key, stored.metadata()[key], model))
      continue;
    if (may_prefix && key == "tokenizer.ggml.add_space_prefix") continue;
    refuse_unless_forced(force, reporter, ErrorCode::kUnsupported,
                         fmt::format("{} is not supported with this vocabulary; give the original model's "
                                     "tokenizer as --tokenizer",
                                     stored[key].where()));
  }
}

GgufChat read_gguf_chat(const StoredVocabulary& stored) {
  const auto read_template = [&](std::string_view key) {
    return stored[key] ? std::optional(stored[key].text()) : std::nullopt;
  };
  GgufChat chat{.file = stored.file_name(),
                .architecture = stored["general.architecture"].text_or(""),
                .default_template = read_template("tokenizer.chat_template"),
                .tool_template = read_template("tokenizer.chat_template.tool_use")};
  // "seperator" is the format's own spelling.
  constexpr auto kNames =
      std::to_array<std::pair<const char*, const char*>>({{"bos_token", "bos_token_id"},
                                                          {"eos_token", "eos_token_id"},
                                                          {"unk_token", "unknown_token_id"},
                                                          {"sep_token", "seperator_token_id"},
                                                          {"pad_token", "padding_token_id"},
                                                          {"cls_token", "cls_token_id"},
                                                          {"mask_token", "mask_token_id"}});
  for (const auto& [variable, key] : kNames) {
    if (const std::optional<TokenId> id = stored.id(key)) chat.named_tokens[variable] = stored.tokens[*id];
  }
  return chat;
}

}  // namespace

bool is_gguf_file(const Path& path) {
  if (!is_file(path)) return false;
  const Mapping file = Mapping::of_file(path);
  return looks_like_gguf({file.data(), static_cast<size_t>(file.size())});
}

std::unique_ptr<Tokenizer> load_gguf_tokenizer(std::span<const std::byte> file, const Path& path,
                                               const Reporter& reporter, bool force, const Json& overrides) {
  StoredVocabulary stored(file, path, overrides);
  stored.read_tokens();
  if (stored.tokens.empty()) return nullptr;
  const std::string model = stored.setting("model").text();
  if (!matches_glob("gpt2|gemma4|llama", model))
    stored.setting("model").refuse("give the original model's tokenizer as --tokenizer");
  refuse_unknown_keys(stored, reporter, force);
  for (TokenId id = 0; id < stored.size(); ++id) {
    if (find_invalid_utf8(stored.tokens[id]) != std::string_view::npos)
      fail(ErrorCode::kBadFile, "{} is damaged: token {} is not UTF-8", path.string(), id);
  }
  GgufChat chat = read_gguf_chat(stored);
  if (std::unique_ptr<Tokenizer> tekken = model == "gpt2" ? make_gguf_tekken(stored) : nullptr) {
    chat.adds_bos = stored.setting("add_bos_token").flag_or(true);
    chat.tekken = tekken.get();
    return std::make_unique<GgufTokenizer>(std::move(tekken), std::move(chat));
  }

  TokenizerConfig config{.add_eos = stored.setting("add_eos_token").flag_or(false),
                         .add_prefix_space = stored.setting("add_space_prefix").flag()};
  if (chat.named_tokens.contains("bos_token")) config.bos = chat.named_tokens["bos_token"];
  if (chat.named_tokens.contains("eos_token")) config.eos = chat.named_tokens["eos_token"];
  const size_t closing_tokens = config.add_eos && chat.named_tokens.contains("eos_token") ? 1 : 0;
  std::unique_ptr<Tokenizer> inner = model == "llama"
                                         ? make_gguf_sentencepiece(stored, std::move(config), reporter, force)
                                         : make_gguf_bpe(stored, std::move(config));
  chat.adds_bos = inner->encode("", {}).size() > closing_tokens;
  return std::make_unique<GgufTokenizer>(std::move(inner), std::move(chat));
}

// Only the first part of a split model has the metadata.
std::unique_ptr<Tokenizer> load_gguf_tokenizer(const Path& part, const Reporter& reporter, bool force,
                                               const Json& overrides) {
  const Path path = shard_set(part).front();
  const Mapping file = Mapping::of_file(path);
  return load_gguf_tokenizer({file.data(), static_cast<size_t>(file.size())}, path, reporter, force,
                             overrides);
}

const GgufChat* gguf_chat(const Tokenizer& tokenizer) {
  const auto* from_gguf = dynamic_cast<const GgufTokenizer*>(&tokenizer);
  return from_gguf != nullptr ? &from_gguf->chat() : nullptr;
}

GgufTokenRules read_gguf_token_rules(const Path& path, const Json& overrides) {
  const Mapping file = Mapping::of_file(path);
  StoredVocabulary stored({file.data(), static_cast<size_t>(file.size())}, path, overrides);
  try {
    stored.read_tokens();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the ids are then taken as they are.
  }
  GgufTokenRules rules{stored.ids("eos_token_ids"), stored.ids("suppress_tokens")};
  if (const std::optional<TokenId> id = stored.id("eos_token_id")) rules.end_tokens.push_back(*id);
  // An id that names ordinary text would cut replies short.
  for (const char* key : {"eot_token_id", "eom_token_id"}) {
    const std::optional<TokenId> id = stored.id(key);
    if (id && (stored.tokens.empty() || stored.is_added(*id))) rules.end_tokens.push_back(*id);
  }
  std::map<std::string_view, TokenId> ends;
  for (TokenId id = 0; id < stored.size(); ++id) {
    if (stored.is_added(id) && std::ranges::count(kTurnEnds, stored.tokens[id]) > 0)
      ends[stored.tokens[id]] = id;
  }
  // In Harmony, gpt-oss's chat format, <|end|> closes one message and the turn goes on.
  if (ends.contains("<|return|>")) ends.erase("<|end|>");
  for (const auto& [text, id] : ends) rules.end_tokens.push_back(id);
  return rules;
}

}  // namespace telquel
