#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// The two ways in which a JSON vocabulary spells raw bytes.
namespace telquel {

// Byte-level: a printable character for each of the 256 bytes, such as "Ġ" for a space.
std::string to_byte_alphabet(std::string_view bytes);
std::optional<std::string> from_byte_alphabet(std::string_view spelling);

// Byte fallback: a token such as "<0x0A>".
std::string to_byte_token(uint8_t byte);
std::optional<uint8_t> from_byte_token(std::string_view token);

}  // namespace telquel
