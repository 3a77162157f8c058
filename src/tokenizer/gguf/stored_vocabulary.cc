#include "tokenizer/gguf/stored_vocabulary.h"

#include <fmt/format.h>

#include "base/error.h"
#include "tokenizer/pipeline/added_tokens.h"

namespace telquel {
namespace {

std::string ggml_key(std::string_view name) { return fmt::format("tokenizer.ggml.{}", name); }

}  // namespace

StoredVocabulary::StoredVocabulary(std::span<const std::byte> file, const Path& path)
    : file_name_(path.string()), file_(read_gguf(file, path)) {
  const std::string model = setting("model").text_or("none");
  if (model == "none" || model == "no_vocab") return;
  tokens = array("tokens").strings();
  if (tokens.empty()) setting("tokens").reject("is empty");
  read_types();
}

void StoredVocabulary::read_types() {
  types.assign(tokens.size(), TokenType::kNormal);
  const GgufArray* stored = find_array("token_type");
  if (stored != nullptr && stored->count != size())
    setting("token_type").reject(fmt::format("has {} items, for {} tokens", stored->count, size()));
  const std::vector<int64_t> numbers = stored != nullptr ? stored->integers() : std::vector<int64_t>();
  for (size_t id = 0; id < numbers.size(); ++id) {
    if (numbers[id] < 1 || numbers[id] > static_cast<int>(TokenType::kByte))
      setting("token_type").reject(fmt::format("gives token {} the unknown type {}", id, numbers[id]));
    types[id] = static_cast<TokenType>(numbers[id]);
  }
  // Converters have given padding three different types over time, so it is recognised by its text.
  for (TokenId id = 0; id < size(); ++id) {
    if (tokens[id].empty() || (tokens[id].starts_with("[PAD") && tokens[id] == fmt::format("[PAD{}]", id)))
      types[id] = TokenType::kPadding;
  }
  // A named token is a control token, as in transformers. But the converter takes some ids from config.json,
  // where they may be those of ordinary text.
  for (const char* name : {"bos_token_id", "eos_token_id", "eot_token_id", "eom_token_id"}) {
    const std::optional<TokenId> named = id(name);
    if (!named || types[*named] == TokenType::kUnknown || types[*named] == TokenType::kByte) continue;
    if (tokens[*named] == "<s>" || tokens[*named] == "</s>" || is_marker({std::string(tokens[*named])}))
      types[*named] = TokenType::kControl;
  }
}

JsonCursor StoredVocabulary::operator[](std::string_view key) const {
  return JsonCursor::in_file(file_.metadata, file_name_)[key];
}

JsonCursor StoredVocabulary::setting(std::string_view name) const { return (*this)[ggml_key(name)]; }

const GgufArray* StoredVocabulary::find_array(std::string_view name) const {
  const auto found = file_.arrays.find(ggml_key(name));
  if (found != file_.arrays.end()) return &found->second;
  if (setting(name)) setting(name).reject("must be an array");
  return nullptr;
}

const GgufArray& StoredVocabulary::array(std::string_view name) const {
  if (const GgufArray* found = find_array(name)) return *found;
  setting(name).reject("is missing; convert the model again, or give its original tokenizer as --tokenizer");
}

std::optional<TokenId> StoredVocabulary::id(std::string_view name) const {
  const int64_t number = setting(name).integer(INT32_MIN, UINT32_MAX).value_or(-1);
  return contains(number) ? std::optional(static_cast<TokenId>(number)) : std::nullopt;
}

std::vector<TokenId> StoredVocabulary::ids(std::string_view name) const {
  std::vector<TokenId> known;
  if (const GgufArray* list = find_array(name)) {
    for (const int64_t number : list->integers()) {
      if (contains(number)) known.push_back(static_cast<TokenId>(number));
    }
  }
  return known;
}

}  // namespace telquel
