#pragma once

#include <string_view>
#include <vector>

#include "telquel/types.h"

namespace telquel::cli {

// Parses the value of --ids: token ids that are separated by commas or whitespace.
std::vector<TokenId> parse_ids(std::string_view text);

}  // namespace telquel::cli
