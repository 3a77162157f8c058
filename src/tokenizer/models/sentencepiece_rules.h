#pragma once

#include <string_view>

namespace telquel {

// Whether every link in the normalisation tables of a serialised SentencePiece model stays within its table,
// and no text starts with more rules than the library has room for. It checks neither.
bool has_sound_normalisation_rules(std::string_view model);

}  // namespace telquel
