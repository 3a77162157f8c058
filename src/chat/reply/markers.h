#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer.h"

namespace telquel {

// Replies are read and constrained as *marked text*: UTF-8 in which each marker that has a token of its own
// is one of the bytes that UTF-8 never uses. So no ordinary text can pass for such a marker.
class Markers {
 public:
  static constexpr uint8_t kFirst = 0xF5;

  explicit Markers(const Tokenizer& tokenizer);

  static bool is_marker(char byte) { return static_cast<uint8_t>(byte) >= kFirst; }

  // Whether `byte` is a marker that plain decoding leaves out, and so cannot be meant as text.
  bool is_control(char byte) const { return is_marker(byte) && controls_[index(byte)]; }

  std::optional<char> find(TokenId id) const;

  // The marked text of a format's own markup, and back.
  std::string mark(std::string_view markup) const;
  static std::string spell(std::string_view marked);

 private:
  static constexpr size_t kCount = 0x100 - kFirst;
  static size_t index(char byte) { return static_cast<uint8_t>(byte) - kFirst; }

  std::array<std::optional<TokenId>, kCount> ids_;
  std::array<bool, kCount> controls_{};
};

}  // namespace telquel
