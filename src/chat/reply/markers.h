#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tokenizer/tokenizer.h"

namespace telquel {

// Replies are read and constrained as *marked text*: UTF-8 in which each marker that has a token of its own
// is one of the bytes that UTF-8 never uses. So no ordinary text can pass for such a marker.
class Markers {
 public:
  explicit Markers(const Tokenizer& tokenizer);

  static bool is_marker(char byte) { return static_cast<uint8_t>(byte) >= 0xF5 || (byte & 0xFE) == 0xC0; }

  // Whether `byte` is a marker that plain decoding leaves out, and so cannot be meant as text.
  bool is_control(char byte) const { return is_marker(byte) && controls_[index(byte)]; }

  std::optional<char> find(TokenId id) const;

  // The byte of a marker that has no token here, which is therefore free to stand for something else.
  std::optional<char> unused_byte() const;

  // The marked text of a format's own markup, and back.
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
