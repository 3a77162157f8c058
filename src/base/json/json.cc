#include "base/json/json.h"
#include "base/git_lfs.h"

#include <nlohmann/json.hpp>
#include <string>

#include "base/error.h"
#include "base/input_limits.h"

namespace telquel {
namespace {

// Checks the number of values and the nesting depth before parsing. The depth is limited because copying and
// printing a document are recursive. Also puts quotes around NaN and Infinity, which Python's json module
// writes although JSON lacks them. They cannot become null, because a null counts as an absent key and would
// silently select the default.
std::string prepare(std::string_view text, std::string_view origin) {
  std::string clean;
  clean.reserve(text.size());
  int depth = 0;
  int64_t values = 1;  // an empty list or object counts twice
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (in_string) {
      clean += c;
      if (c == '\\' && at + 1 < text.size()) clean += text[++at];
      in_string = c != '"';
      continue;
    }
    in_string = c == '"';
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kDeepestJson) {
      fail(ErrorCode::kBadFile, "{} is nested more than {} levels deep", origin, kDeepestJson);
    }
    if ((c == '[' || c == '{' || c == ',') && ++values > kMostJsonValues)
      fail(ErrorCode::kBadFile, "{} has more than {} JSON values", origin, kMostJsonValues);
    size_t word_length = 0;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (c == word[0] && text.substr(at).starts_with(word)) word_length = word.size();
    }
    if (word_length == 0) {
      clean += c;
    } else {
      clean.append("\"").append(text.substr(at, word_length)).append("\"");
      at += word_length - 1;
    }
  }
  return clean;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  refuse_lfs_pointer(text, origin);
  try {
    return Json::parse(prepare(text, origin));
  } catch (const Json::exception& error) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    fail(ErrorCode::kBadFile, "{} is not valid JSON: {}", origin,
         reason.substr(0, reason.find("; last read")));
  }
}

Json read_json_file(const Path& path) {
  return parse_json(read_text_file(path, kLargestJsonFile), path.string());
}

}  // namespace telquel
