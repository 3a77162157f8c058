#include "cli/migrating/pipe/request_line.h"

#include <cstdio>

#include "base/error.h"
#include "base/parse.h"

namespace telquel::cli {
namespace {

constexpr std::string_view kBlanks = " \t\r\v\f";

template <class Number>
Number field(std::string_view name, std::string_view text, Number least, Number most) {
  const std::optional<Number> value = parse_number<Number>(text);
  if (value && *value >= least && *value <= most) return *value;
  fail(ErrorCode::kInvalidArgument, "{} {} is out of range or not a number: it must be from {} to {}", name,
       quote(text), least, most);
}

}  // namespace

std::optional<std::string> read_request_line() {
  std::string line;
  for (int c = std::getchar(); c != '\n'; c = std::getchar()) {
    if (c == EOF) return line.empty() ? std::nullopt : std::optional(line);
    if (line.size() <= kLongestRequestLine) line += static_cast<char>(c);
  }
  return line;
}

std::optional<GenRequest> parse_request(std::string_view line, int64_t vocabulary) {
  const bool too_long = line.size() > kLongestRequestLine;
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
  if (!line.starts_with("GEN ") && !line.starts_with("GEN\t")) return std::nullopt;
  const std::vector<std::string_view> words = split(line, kBlanks);
  if (too_long)
    fail(ErrorCode::kInvalidArgument, "the line is longer than the limit of {} bytes", kLongestRequestLine);
  constexpr size_t kFirstId = 6;
  if (words.size() < kFirstId) {
    fail(ErrorCode::kInvalidArgument,
         "fields are missing: expected GEN <req_id> <max_new> <temperature> <top_k> <seed> <ids>");
  }
  GenRequest request{
      field<int64_t>("max_new", words[2], 0, INT64_MAX),
      field<double>("temperature", words[3], -1e30, 1e30),
      field<int64_t>("top_k", words[4], INT64_MIN, INT64_MAX),
      field<uint64_t>("seed", words[5], 0, UINT64_MAX),
  };
  for (size_t i = kFirstId; i < words.size(); ++i) {
    for (const std::string_view id : split(words[i], ",")) {
      request.ids.push_back(static_cast<TokenId>(field<int64_t>("token id", id, 0, vocabulary - 1)));
    }
  }
  return request;
}

}  // namespace telquel::cli
