#include "tokenizer/pipeline/byte_spelling.h"

#include <fmt/core.h>

#include <array>
#include <charconv>

#include "base/utf8.h"

namespace telquel {
namespace {

// GPT-2's byte-to-character table. A byte that is a visible Latin-1 character maps to itself, and the other
// 68 bytes map to U+0100 onwards, in order.
struct Alphabet {
  constexpr Alphabet() {
    byte_of.fill(-1);
    char32_t spare = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      letter_of[byte] = visible ? static_cast<char32_t>(byte) : spare++;
      byte_of[letter_of[byte]] = byte;
    }
  }

  std::array<char32_t, 256> letter_of{};
  std::array<int, 256 + 68> byte_of{};
};

constexpr Alphabet kAlphabet;

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  // This function sees every byte of a prompt, so each character's UTF-8 form (one or two bytes) is
  // precomputed.
  static const auto kEncoded = [] {
    std::array<std::string, 256> letters;
    for (size_t byte = 0; byte < letters.size(); ++byte)
      append_utf8(letters[byte], kAlphabet.letter_of[byte]);
    return letters;
  }();
  std::string spelling;
  for (const char byte : bytes) {
    for (const char part : kEncoded[static_cast<uint8_t>(byte)]) spelling += part;
  }
  return spelling;
}

std::optional<std::string> from_byte_alphabet(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const Utf8Char c = first_utf8_char(spelling);
    if (c.code >= kAlphabet.byte_of.size() || kAlphabet.byte_of[c.code] < 0) return std::nullopt;
    bytes += static_cast<char>(kAlphabet.byte_of[c.code]);
    spelling.remove_prefix(c.length);
  }
  return bytes;
}

std::string to_byte_token(uint8_t byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<uint8_t> from_byte_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return byte;
}

}  // namespace telquel
