#pragma once

#include <cstddef>
#include <cstdint>

// Size limits that several file readers share. docs/reference/limits.md lists every limit in telquel.
namespace telquel {

// The longest inputs that are accepted, in bytes.
inline constexpr int64_t kLongestSafetensorsHeader = 100'000'000;  // the format's own limit
inline constexpr int64_t kLargestShardIndex = 256'000'000;
inline constexpr int64_t kLargestTokenizerFile = 256'000'000;
inline constexpr int64_t kLargestJsonFile = int64_t{64} << 20;
inline constexpr int64_t kLongestPrompt = 32'000'000;

inline constexpr size_t kMostTensors = size_t{1} << 20;
inline constexpr size_t kHighestRank = 16;

// A JSON value can take two bytes in a file and a hundred in memory, so a limit on the file's size is not
// enough to bound memory use.
inline constexpr int64_t kMostJsonValues = 4'000'000;

}  // namespace telquel
