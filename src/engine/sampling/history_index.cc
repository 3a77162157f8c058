#include "engine/sampling/history_index.h"

#include <functional>
#include <string_view>

namespace telquel {
namespace {

uint64_t hash_of(std::span<const TokenId> ids) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(ids.data()), ids.size_bytes()});
}

}  // namespace

void NgramTable::add_last(std::span<const TokenId> text, int64_t n) {
  if (n > 0 && std::ssize(text) >= n) followers_[hash_of(text.last(n).first(n - 1))].insert(text.back());
}

const std::set<TokenId>* NgramTable::completions(std::span<const TokenId> text, int64_t n) const {
  if (n == 0 || std::ssize(text) < n - 1) return nullptr;
  const auto found = followers_.find(hash_of(text.last(n - 1)));
  return found != followers_.end() ? &found->second : nullptr;
}

}  // namespace telquel
