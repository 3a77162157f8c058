#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "telquel/types.h"

namespace telquel::cli {

inline constexpr size_t kLongestRequestLine = size_t{1} << 20;

// A parsed request line: GEN <req_id> <max_new> <temperature> <top_k> <seed> <ids>
struct GenRequest {
  int64_t max_new;
  double temperature;
  int64_t top_k;
  uint64_t seed;
  std::vector<TokenId> ids;
};

// The next line of standard input, or nothing at the end of the input. A line that is too long is truncated,
// but stays long enough for parse_request to refuse it.
std::optional<std::string> read_request_line();

// Parses a GEN request. Returns nullopt if the line is not a request, and throws if it is a malformed one.
std::optional<GenRequest> parse_request(std::string_view line, int64_t vocabulary);

}  // namespace telquel::cli
