#pragma once

#include <string>
#include <string_view>

// Mistral's models were trained on ids of nine letters or digits, and every client accepts those.
namespace telquel {

inline constexpr size_t kCallIdLength = 9;

bool is_short_id(std::string_view id);

// A random one.
std::string new_call_id();

// `id` if it is short or empty, else a short one that depends on nothing else.
std::string short_id(std::string_view id);

}  // namespace telquel
