#include "tokenizer/models/tekken.h"

#include <utility>

#include "base/error.h"
#include "tokenizer/models/merger.h"
#include "tokenizer/models/tekken_file.h"
#include "tokenizer/pipeline/added_tokens.h"
#include "tokenizer/unicode.h"

namespace telquel {
namespace {

AddedTokenFinder make_finder(const Vocabulary& controls) {
  std::vector<AddedToken> tokens;
  tokens.reserve(controls.size());
  for (TokenId id = 0; id < controls.size(); ++id) {
    tokens.push_back({.content = std::string(controls.token(id)), .id = id, .special = true});
  }
  return AddedTokenFinder(std::move(tokens));
}

class Tekken final : public Tokenizer {
 public:
  explicit Tekken(TekkenFile file)
      : file_(std::move(file)), words_(Pattern::regex(file_.pattern)), finder_(make_finder(file_.controls)) {}

  const TekkenFormat& format() const { return file_.format; }

  std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options) const override {
    require_utf8(text);
    std::vector<TokenId> ids;
    if (const std::optional<TokenId> first = bos(); first && options.add_special) ids.push_back(*first);
    Merger merger;
    const TokenFilter stays_text = [&](const AddedToken&, size_t begin, size_t end) {
      return !options.parse_special || overlaps(options.plain, begin, end);
    };
    finder_.split({text, true}, stays_text, ids, [&](Piece piece) {
      for (const Pattern::Segment& word : words_.partition(piece.text)) {
        append_word(piece.slice(word.begin, word.end).text, merger, ids);
      }
    });
    return ids;
  }

  EncodeOptions prompt_options() const override { return {.parse_special = false}; }

  std::string bytes(TokenId id, bool /*starts_text*/) const override {
    if (!contains(id)) return {};
    return std::string(is_special(id) ? file_.controls.token(id) : file_.ranks.token(id - first_rank()));
  }

  TokenId size() const override { return first_rank() + file_.ranks.size(); }
  bool contains(TokenId id) const override { return id >= 0 && id < size(); }
  bool is_special(TokenId id) const override { return file_.controls.contains(id); }

  std::optional<TokenId> find(std::string_view token) const override {
    if (const std::optional<TokenId> id = file_.controls.find(token)) return id;
    const std::optional<TokenId> rank = file_.ranks.find(token);
    return rank ? std::optional(first_rank() + *rank) : std::nullopt;
  }

  std::optional<TokenId> bos() const override { return file_.controls.find("<s>"); }
  std::optional<TokenId> eos() const override { return file_.controls.find("</s>"); }

 private:
  TokenId first_rank() const { return file_.controls.size(); }

  // As in tiktoken, there is no list of merges. Two tokens can merge if their concatenation is a token, and
  // the one of lowest rank is formed first.
  void append_word(std::string_view word, Merger& merger, std::vector<TokenId>& ids) const {
    const Vocabulary& ranks = file_.ranks;
    const size_t first = ids.size();
    if (const std::optional<TokenId> whole = ranks.find(word)) {
      ids.push_back(*whole);
    } else {
      for (const char byte : word) ids.push_back(static_cast<uint8_t>(byte));
      std::string joined;
      merger.run(ids, first, [&](TokenId left, TokenId right) {
        const std::optional<TokenId> rank =
            ranks.find(joined.assign(ranks.token(left)).append(ranks.token(right)));
        return rank ? std::optional(Merge{static_cast<uint32_t>(*rank), *rank}) : std::nullopt;
      });
    }
    for (size_t i = first; i < ids.size(); ++i) ids[i] += first_rank();
  }

  TekkenFile file_;
  Pattern words_;
  AddedTokenFinder finder_;
};

}  // namespace

std::unique_ptr<Tokenizer> make_tekken(TekkenFile file) { return std::make_unique<Tekken>(std::move(file)); }

std::unique_ptr<Tokenizer> load_tekken(const Path& path) { return make_tekken(read_tekken_file(path)); }

const TekkenFormat* tekken_format(const Tokenizer& tokenizer) {
  const auto* tekken = dynamic_cast<const Tekken*>(&tokenizer);
  return tekken != nullptr ? &tekken->format() : nullptr;
}

}  // namespace telquel
