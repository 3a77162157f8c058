#include "text/tokenizer_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/optional_file.h"
#include "base/parse.h"

namespace telquel {
namespace {

// A JSON file that reads as null when it is absent.
class OptionalFile {
 public:
  explicit OptionalFile(const Path& path) : name_(path.string()) {
    if (is_provided(path)) document_ = read_json_file(path);
  }

  Component root() const { return {document_, name_}; }

 private:
  std::string name_;
  Json document_;
};

std::string find_class(const Component& settings, const Path& folder) {
  std::string name = settings["tokenizer_class"].text_or("");
  if (name.empty()) {
    const OptionalFile model(folder / "config.json");
    const std::string type = model.root()["model_type"].text_or("");
    if (type == "gpt2") name = "GPT2Tokenizer";
    if (type.starts_with("qwen")) name = "Qwen2Tokenizer";
    if ((type == "llama" || type == "mistral") && is_file(folder / "tokenizer.model"))
      name = "LlamaTokenizer";
    name = model.root()["tokenizer_class"].text_or(name);
  }
  constexpr std::string_view kFast = "Fast";
  if (name.ends_with(kFast)) name.resize(name.size() - kFast.size());
  return name;
}

std::vector<AddedToken> read_tokens_by_id(const Component& table) {
  std::vector<AddedToken> tokens;
  for (const std::string& key : table.keys()) {
    AddedToken& token = tokens.emplace_back(parse_added_token(table[key], false));
    token.id = parse_number<TokenId>(key).value_or(-1);
    if (token.id < 0) table.fail_expecting("an object whose keys are ids");
  }
  return tokens;
}

std::vector<AddedToken> read_ids_by_token(const Component& table) {
  std::vector<AddedToken> tokens;
  for (const std::string& key : table.keys()) {
    tokens.push_back({.content = key, .id = table[key].index(), .normalized = true});
  }
  return tokens;
}

void read_named_tokens(const Component& settings, const Component& overrides, TokenizerConfig& config) {
  const auto setting = [&](std::string_view key) { return overrides[key] ? overrides[key] : settings[key]; };
  const auto read = [&](const Component& spec) -> std::optional<std::string> {
    if (!spec) return std::nullopt;
    return config.named_tokens.emplace_back(parse_added_token(spec, true)).content;
  };
  config.bos = read(setting("bos_token"));
  config.eos = read(setting("eos_token"));
  for (const char* key : {"unk_token", "sep_token", "pad_token", "cls_token", "mask_token"})
    read(setting(key));
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    const Component extra = setting(key);
    if (extra.is_list()) {
      for (const Component& spec : extra.items()) read(spec);
    } else {
      for (const std::string& name : extra.keys()) read(extra[name]);
    }
  }
}

}  // namespace

TokenizerConfig read_tokenizer_config(const Path& folder) {
  const OptionalFile file(folder / "tokenizer_config.json");
  const Component settings = file.root();
  const std::string name = find_class(settings, folder);
  TokenizerConfig config{.tokenizer_class = name,
                         .add_bos = settings["add_bos_token"].flag_or(name == "LlamaTokenizer"),
                         .add_eos = settings["add_eos_token"].flag_or(false),
                         .add_prefix_space = settings["add_prefix_space"].flag_or(false),
                         .legacy = settings["legacy"].flag_or(true)};
  if (const Component table = settings["added_tokens_decoder"]) {  // it supersedes the two older files
    config.added_tokens = read_tokens_by_id(table);
    read_named_tokens(settings, settings, config);
  } else {
    config.added_tokens = read_ids_by_token(OptionalFile(folder / "added_tokens.json").root());
    read_named_tokens(settings, OptionalFile(folder / "special_tokens_map.json").root(), config);
  }
  std::ranges::stable_sort(config.added_tokens, {}, &AddedToken::id);
  return config;
}

}  // namespace telquel
