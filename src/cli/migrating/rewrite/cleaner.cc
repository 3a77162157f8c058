#include "cli/migrating/rewrite/cleaner.h"

#include <algorithm>
#include <utility>

#include "jinja/characters.h"

namespace telquel::cli {

std::string_view strip_start(std::string_view text) {
  while (!text.empty() && jinja::is_space(first_utf8_char(text).code))
    text.remove_prefix(first_utf8_char(text).length);
  return text;
}

std::string_view strip_end(std::string_view text) {
  while (!text.empty()) {
    const jinja::Character last = jinja::character_before(text, text.size());
    if (!jinja::is_space(last.code)) break;
    text = text.substr(0, last.begin);
  }
  return text;
}

Cleaner::Cleaner(const Tokenizer& tokenizer, std::vector<TokenId> cuts, bool quoted)
    : stream_(tokenizer, {}, /*keep_special=*/true), cuts_(std::move(cuts)), quoted_(quoted) {}

std::string Cleaner::push(TokenId id) {
  cut_ = cut_ || std::ranges::count(cuts_, id) > 0;
  return cut_ ? "" : release(stream_.push(id));
}

std::string Cleaner::release(const std::string& text) {
  if (!quoted_) return text;
  held_ += text;
  std::string sure(strip_end(held_));
  if (sure.ends_with('"')) sure.pop_back();
  held_.erase(0, sure.size());
  return sure;
}

}  // namespace telquel::cli
