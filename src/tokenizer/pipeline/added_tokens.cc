#include "tokenizer/pipeline/added_tokens.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "tokenizer/unicode.h"

namespace telquel {
namespace {

// Some vocabularies, such as Gemma's, have HTML tags as added tokens. These are ordinary text, not chat
// markers.
constexpr auto kHtmlElements = std::to_array<std::string_view>(
    {"a",     "b",  "blockquote", "body", "br",    "caption", "code",   "div", "em",     "footer",
     "h1",    "h2", "h3",         "h4",   "h5",    "h6",      "html",   "i",   "iframe", "img",
     "li",    "ol", "p",          "pre",  "s",     "span",    "strong", "sub", "sup",    "table",
     "tbody", "td", "tfoot",      "th",   "thead", "tr",      "u",      "ul"});

// Returns the text between `open` and `close`, or an empty view if `text` does not start and end with them.
std::string_view inside(std::string_view text, std::string_view open, std::string_view close) {
  const size_t frame = open.size() + close.size();
  const bool enclosed = text.size() > frame && text.starts_with(open) && text.ends_with(close);
  return enclosed ? text.substr(open.size(), text.size() - frame) : std::string_view();
}

}  // namespace

bool is_marker(const AddedToken& token) {
  if (token.special || token.marker) return true;
  const std::string_view text = without_trailing_space(without_leading_space(token.content));
  if (std::string_view tag = inside(text, "<", ">"); !tag.empty()) {
    if (tag.starts_with('/')) tag.remove_prefix(1);
    return std::ranges::count(kHtmlElements, tag) == 0;
  }
  // A marker may also be an unclosed tag, such as "<ns:" before a name, or one that ends in a full-width bar.
  if (!inside(text, "<", ":").empty() || !inside(text, "<", "｜").empty()) return true;
  return !inside(text, "[", "]").empty() || !inside(text, "|", "|").empty() ||
         !inside(text, "｜", "｜").empty();
}

bool overlaps(std::span<const ByteRange> ranges, size_t begin, size_t end) {
  auto range = std::ranges::upper_bound(ranges, begin, {}, &ByteRange::end);
  while (range != ranges.end() && range->begin == range->end) ++range;
  return range != ranges.end() && range->begin < end;
}

AddedToken parse_added_token(const JsonCursor& spec, bool special_by_default) {
  if (spec.value().is_string()) {
    return {.content = spec.text(), .special = special_by_default, .normalized = !special_by_default};
  }
  const bool special = spec["special"].flag_or(special_by_default);
  return {.content = spec["content"].text(),
          .id = spec["id"] ? read_index(spec["id"]) : -1,
          .special = special,
          .normalized = spec["normalized"].flag_or(!special),
          .single_word = spec["single_word"].flag_or(false),
          .lstrip = spec["lstrip"].flag_or(false),
          .rstrip = spec["rstrip"].flag_or(false)};
}

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::ranges::stable_sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.content[0]));
}

const AddedToken* AddedTokenFinder::longest_prefix(std::string_view text) const {
  if (!first_bytes_[static_cast<uint8_t>(text[0])]) return nullptr;
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;  // the tokens that start with text[0, n)
  for (size_t n = 0; n < text.size(); ++n) {
    const auto byte_of = [n](const AddedToken& token) {
      return n < token.content.size() ? static_cast<uint8_t>(token.content[n]) : -1;
    };
    const auto agreeing =
        std::ranges::equal_range(candidates, int{static_cast<uint8_t>(text[n])}, {}, byte_of);
    if (agreeing.empty()) break;
    candidates = {agreeing.begin(), agreeing.end()};
    if (candidates[0].content.size() == n + 1) longest = candidates.data();
  }
  return longest;
}

void AddedTokenFinder::split(Piece piece, const TokenFilter& stays_text, std::vector<TokenId>& ids,
                             const PieceSink& on_text) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_prefix(text.substr(at));
    const size_t begin = std::exchange(at, at + (token != nullptr ? token->content.size() : 1));
    if (token == nullptr || stays_text(*token, begin, at)) continue;
    if (token->single_word && (ends_with_word(text.substr(0, begin)) || starts_with_word(text.substr(at))))
      continue;

    std::string_view before = begin > done ? text.substr(done, begin - done) : "";
    if (token->lstrip) before = without_trailing_space(before);
    if (!before.empty()) on_text(piece.slice(done, done + before.size()));
    ids.push_back(token->id);
    done = token->rstrip ? text.size() - without_leading_space(text.substr(std::max(at, done))).size() : at;
  }
  if (done < text.size()) on_text(piece.slice(done, text.size()));
}

}  // namespace telquel
