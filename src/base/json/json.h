#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "base/os/file.h"

namespace telquel {

// For small documents; large ones go through simdjson. Include <nlohmann/json.hpp> in sources only.
using Json = nlohmann::json;

inline constexpr int kDeepestJson = 128;

// Throws kBadFile, naming `origin` and the position of the error. Python's bare NaN and Infinity are read as
// strings.
Json parse_json(std::string_view text, std::string_view origin);
Json read_json_file(const Path& path);

}  // namespace telquel
