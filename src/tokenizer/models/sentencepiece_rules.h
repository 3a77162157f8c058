#pragma once

#include <string_view>

namespace telquel {

// Validates a serialised SentencePiece model against two faults that the library does not check for. Every
// offset in its normalisation tables must stay within the table, and no text may match more rules at one
// position than the library's fixed-size arrays can hold.
bool has_sound_normalisation_rules(std::string_view model);

}  // namespace telquel
