#pragma once

#include <string_view>
#include <vector>

#include "telquel/types.h"

namespace telquel::cli {

// The value of --ids.
std::vector<TokenId> parse_ids(std::string_view text);

}  // namespace telquel::cli
