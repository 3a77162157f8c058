#pragma once

#include <string>
#include <string_view>

// Mistral's models were trained on tool-call ids of nine letters or digits, and every client accepts such
// ids.
namespace telquel {

inline constexpr size_t kCallIdLength = 9;

bool is_short_id(std::string_view id);

// Returns a random id of nine letters or digits.
std::string new_call_id();

// Returns `id` if it is empty or is already nine letters or digits. Any other id is hashed to that form.
std::string short_id(std::string_view id);

}  // namespace telquel
