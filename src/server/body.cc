#include "server/body.h"

#include <charconv>
#include <cstdint>
#include <string>

#include "base/error.h"
#include "server/failure.h"

namespace telquel::server {
namespace {

constexpr int64_t kMostValues = 2'000'000;  // each JSON value takes about 200 bytes once parsed

enum class Surrogate { kNone, kHigh, kLow };
constexpr size_t kEscapeSize = 6;

Surrogate surrogate_at(std::string_view json, size_t at) {
  const std::string_view escape = json.substr(at, kEscapeSize);
  if (!escape.starts_with("\\u")) return Surrogate::kNone;
  uint16_t code = 0;
  std::from_chars(escape.data() + 2, escape.data() + escape.size(), code, 16);
  if (code < 0xD800 || code > 0xDFFF) return Surrogate::kNone;
  return code < 0xDC00 ? Surrogate::kHigh : Surrogate::kLow;
}

// Replaces each unpaired UTF-16 surrogate escape by U+FFFD. JavaScript clients may cut text in the middle of
// a surrogate pair, and then resend the lone surrogate with every later turn.
std::string without_lone_surrogates(std::string json) {
  for (size_t at = json.find('\\'); at != std::string::npos; at = json.find('\\', at + 2)) {
    const Surrogate first = surrogate_at(json, at);
    if (first == Surrogate::kHigh && surrogate_at(json, at + kEscapeSize) == Surrogate::kLow) {
      at += kEscapeSize;
    } else if (first != Surrogate::kNone) {
      json.replace(at, kEscapeSize, "\\ufffd");
    }
  }
  return json;
}

}  // namespace

Json parse_body(std::string_view body) {
  if (count_json_values(body) > kMostValues)
    throw Failure(413, fmt::format("the request has more than {} JSON values", kMostValues));
  Json value = Json::parse(without_lone_surrogates(std::string(body)), "the request");
  if (!value.is_object()) fail(ErrorCode::kInvalidArgument, "the request must be a JSON object");
  return value;
}

}  // namespace telquel::server
