#pragma once

#include <string_view>

namespace telquel {

// Whether every link in the normalisation tables of a serialised SentencePiece model stays within its table.
// The library follows them unchecked.
bool has_sound_normalisation_rules(std::string_view model);

}  // namespace telquel
