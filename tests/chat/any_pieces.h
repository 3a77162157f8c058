#pragma once

#include <algorithm>
#include <array>
#include <functional>

#include "tokenizer/tokenizer.h"

namespace telquel::testing {

// After the markers and the end token, any bytes that it is given become a token.
class AnyPieces final : public Tokenizer {
 public:
  static constexpr auto kMarkers = std::to_array<std::string_view>(
      {"[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]", "<|python_tag|>", "<|tool_call_start|>",
       "<|tool_call_end|>", "<|end|>", "<think>", "</think>", "<tool_call>", "</tool_call>", "｜DSML｜"});

  // The text is cut around its markers, and wherever `cuts` says.
  std::vector<TokenId> cut(std::string_view text, const std::function<bool(size_t)>& cuts) {
    std::vector<TokenId> ids;
    for (size_t at = 0; at < text.size();) {
      const auto* marker =
          std::ranges::find_if(kMarkers, [&](auto name) { return text.substr(at).starts_with(name); });
      if (marker != kMarkers.end()) {
        ids.push_back(static_cast<TokenId>(marker - kMarkers.begin()));
        at += marker->size();
        continue;
      }
      if (ids.empty() || ids.back() < std::ssize(kMarkers) || cuts(at)) {
        ids.push_back(size());
        pieces_.emplace_back();
      }
      pieces_.back() += text[at++];
    }
    return ids;
  }

  std::vector<TokenId> encode(std::string_view /*text*/, const EncodeOptions& /*options*/) const override {
    return {};
  }
  std::string bytes(TokenId id, bool /*starts_text*/) const override { return pieces_[id]; }
  TokenId size() const override { return static_cast<TokenId>(pieces_.size()); }
  bool contains(TokenId id) const override { return id < size(); }
  bool is_special(TokenId id) const override { return id < kControls; }
  std::optional<TokenId> bos() const override { return std::nullopt; }
  std::optional<TokenId> eos() const override { return std::nullopt; }

  std::optional<TokenId> find(std::string_view token) const override {
    const auto* marker = std::ranges::find(kMarkers, token);
    return marker != kMarkers.end() ? std::optional<TokenId>(marker - kMarkers.begin()) : std::nullopt;
  }

 private:
  static constexpr TokenId kControls = 9;

  std::vector<std::string> pieces_{kMarkers.begin(), kMarkers.end()};
};

}  // namespace telquel::testing
