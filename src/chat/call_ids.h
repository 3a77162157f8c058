#pragma once

#include <string>
#include <string_view>

// Mistral's models were trained on ids of nine letters or digits, and every client accepts those.
namespace telquel {

inline constexpr size_t kCallIdLength = 9;

bool is_short_id(std::string_view id);

// A random id of that form.
std::string new_call_id();

// Returns `id` if it is empty or already of that form, and otherwise an id of that form that is hashed from
// it.
std::string short_id(std::string_view id);

}  // namespace telquel
