#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "base/glob.h"
#include "base/parse.h"
#include "checkpoint/quantizers/quantizers.h"

namespace telquel::quantizers {

void doubt_unknown(const Config& config, std::initializer_list<std::string_view> known, Quantization& q) {
  for (const std::string& key : config.keys()) {
    const auto lists = [&](std::string_view keys) { return std::ranges::count(split(keys, " "), key) > 0; };
    if (!config.has(key) || std::ranges::any_of(known, lists)) continue;
    q.doubts.push_back(fmt::format(
        "{} is not a known key, and may change what the weights mean; if it does not, set it to null",
        config.where(trimmed(quote(key), "'"))));
    return;
  }
}

void doubt_if_set(const Config& config, std::string_view keys, Quantization& q) {
  for (const std::string_view key : split(keys, " ")) {
    if (config.is_set(key)) q.doubts.push_back(config.not_implemented(key));
  }
}

void doubt_unless_matches(const Config& config, std::string_view key, std::string_view pattern,
                          Quantization& q) {
  if (config.has(key) && !matches_glob(pattern, lower_case(config.spelling(key))))
    q.doubts.push_back(config.not_implemented(key));
}

std::string covered_text(const Config& config, std::string_view key, std::string_view fallback,
                         std::initializer_list<std::string_view> covered) {
  const std::string given = config.text(key, fallback);
  std::string value = lower_case(given);
  if (std::ranges::count(covered, value) > 0) return value;
  fail(ErrorCode::kUnsupported, "{} is {}, which is not supported; the supported ones are {}",
       config.where(key), quote(given), fmt::to_string(fmt::join(covered, ", ")));
}

void check_bits(const Config& config, std::string_view key, std::initializer_list<int64_t> covered) {
  if (!config.has(key) || std::ranges::count(covered, config.integer(key)) > 0) return;
  fail(ErrorCode::kUnsupported, "{} is {}, which is not supported; this scheme runs with {} bits",
       config.where(key), config.integer(key), fmt::to_string(fmt::join(covered, " or ")));
}

void add_group_size(const Config& config, std::string_view key, int64_t fallback, Quantization& q) {
  if (config.integer(key, fallback) != -1) q.blocks.push_back({1, config.size(key, fallback)});
}

void add_block_size(const Config& config, std::string_view key, Quantization& q) {
  const std::vector<int64_t> size = config.integers(key);
  if (size.size() != 2 || size[0] < 1 || size[1] < 1) config.reject(key, "two positive numbers");
  q.blocks.push_back({size[0], size[1]});
}

}  // namespace telquel::quantizers
