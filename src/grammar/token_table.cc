#include "grammar/token_table.h"

#include <algorithm>
#include <array>

#include "base/utf8.h"

namespace telquel::constraint {
namespace {

// The most characters in a token, for each group of plain tokens (see plain_chars()). One more group holds
// all other tokens.
constexpr std::array kGroupChars = {2, 4, 6, 8, 12, 16, 32, 1024};

void allow(TokenMask& mask, TokenId id) { mask[id / 64] |= uint64_t{1} << (id % 64); }

std::string spell(TokenId id, const Tokenizer& tokenizer, const Markers& markers) {
  if (!tokenizer.contains(id)) return {};
  if (const std::optional<char> marker = markers.find(id)) return {*marker};
  if (tokenizer.is_special(id)) {
    // Special tokens that are not markers all map to one unused marker byte, which free text accepts.
    const std::optional<char> unused = markers.unused_byte();
    return unused ? std::string(1, *unused) : "";
  }
  const std::string bytes = tokenizer.bytes(id, /*starts_text=*/false);
  return std::ranges::any_of(bytes, Markers::is_marker) ? "" : bytes;
}

size_t group_of(std::string_view spelling) {
  int chars = 0;
  for (; !spelling.empty(); ++chars) {
    const Utf8Char c = first_utf8_char(spelling);
    if (c.status != Utf8Char::kValid || !contains(plain_chars(), {c.code, c.code})) return kGroupChars.size();
    spelling.remove_prefix(c.length);
  }
  return std::ranges::lower_bound(kGroupChars, chars) - kGroupChars.begin();
}

}  // namespace

TokenTable::TokenTable(const Tokenizer& tokenizer, int64_t size, std::span<const TokenId> eos)
    : markers_(tokenizer), eos_(eos.begin(), eos.end()) {
  std::erase_if(eos_, [&](TokenId id) { return id < 0 || id >= size; });
  for (const int chars : kGroupChars) groups_.push_back({chars, TokenMask((size + 63) / 64)});
  groups_.push_back({kUnbounded, groups_[0].all});
  for (TokenId id = 0; id < size; ++id) {
    const std::string& spelling = spellings_.emplace_back(is_eos(id) ? "" : spell(id, tokenizer, markers_));
    if (spelling.empty()) continue;
    Group& group = groups_[group_of(spelling)];
    group.tokens.push_back(id);
    allow(group.all, id);
    longest_ = std::max(longest_, spelling.size());
  }
  for (Group& group : groups_) build_trie(group);
}

bool TokenTable::is_eos(TokenId id) const { return std::ranges::count(eos_, id) > 0; }

void TokenTable::build_trie(Group& group) const {
  std::ranges::sort(group.tokens, {}, [this](TokenId id) { return std::string_view(spellings_[id]); });
  std::vector<size_t> path;  // the trie nodes that spell the previous token
  std::string_view previous;
  for (int32_t i = 0; i <= std::ssize(group.tokens); ++i) {
    const std::string_view text =
        i < std::ssize(group.tokens) ? spellings_[group.tokens[i]] : std::string_view();
    const size_t shared = std::ranges::mismatch(text, previous).in1 - text.begin();
    for (; path.size() > shared; path.pop_back())
      group.trie[path.back()].after = static_cast<int32_t>(group.trie.size());
    while (path.size() < text.size()) {
      group.trie.push_back(
          {static_cast<uint8_t>(text[path.size()]), static_cast<int32_t>(path.size()), 0, i});
      path.push_back(group.trie.size() - 1);
    }
    previous = text;
  }
  group.trie.push_back({.first_token = static_cast<int32_t>(group.tokens.size())});
}

void TokenTable::walk(const Group& group, Matcher& matcher, Matcher::State state, TokenMask& mask) const {
  std::vector<Matcher::State> path(longest_ + 1, state);
  for (size_t i = 0; i + 1 < group.trie.size();) {
    const TrieNode& node = group.trie[i];
    const Matcher::State next = matcher.next(path[node.depth], node.byte);
    if (next == Matcher::kDead) {
      i = node.after;
      continue;
    }
    path[node.depth + 1] = next;
    const int32_t end = group.trie[++i].first_token;
    for (int32_t token = node.first_token; token < end; ++token) allow(mask, group.tokens[token]);
  }
}

TokenMask TokenTable::allowed(Matcher& matcher, Matcher::State state) const {
  TokenMask mask(groups_[0].all.size());
  const int room = matcher.plain_room(state);
  for (const Group& group : groups_) {
    if (group.plain_chars == kUnbounded || group.plain_chars > room) {
      walk(group, matcher, state, mask);
    } else {
      for (size_t i = 0; i < mask.size(); ++i) mask[i] |= group.all[i];
    }
  }
  if (matcher.may_end(state)) {
    for (const TokenId id : eos_) allow(mask, id);
  }
  return mask;
}

}  // namespace telquel::constraint
