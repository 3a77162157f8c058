#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tokenizer/tokenizer.h"

namespace telquel {

// Replies are parsed and constrained as *marked text*: UTF-8 in which each marker token, such as <think> or
// <tool_call>, is replaced by one byte that UTF-8 never uses. So ordinary text that spells a marker cannot be
// mistaken for the token.
class Markers {
 public:
  explicit Markers(const Tokenizer& tokenizer);

  static bool is_marker(char byte) { return static_cast<uint8_t>(byte) >= 0xF5 || (byte & 0xFE) == 0xC0; }

  // Whether `byte` stands for a special token. Normal decoding omits those, so it cannot be meant as text.
  bool is_control(char byte) const { return is_marker(byte) && controls_[index(byte)]; }

  std::optional<char> find(TokenId id) const;

  // Returns the byte of a marker that this tokenizer has no token for. The caller may give it another
  // meaning.
  std::optional<char> unused_byte() const;

  // mark() replaces the spelling of each marker token by its byte, and spell() does the reverse.
  std::string mark(std::string_view markup) const;
  static std::string spell(std::string_view marked);

 private:
  static constexpr std::string_view kBytes = "\xC0\xC1\xF5\xF6\xF7\xF8\xF9\xFA\xFB\xFC\xFD\xFE\xFF";
  static constexpr size_t kCount = kBytes.size();
  static size_t index(char byte) { return kBytes.find(byte); }

  std::array<std::optional<TokenId>, kCount> ids_;
  std::array<bool, kCount> controls_{};
};

}  // namespace telquel
