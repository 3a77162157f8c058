#include "tokenizer/pipeline/spec.h"

#include <limits>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace telquel {

std::string read_character(const JsonCursor& spec) {
  std::string text = spec.text();
  if (text.empty() || first_utf8_char(text).length != text.size()) spec.reject("must be one character");
  return text;
}

TokenId read_index(const JsonCursor& spec) {
  const TokenId index = spec.value().as<TokenId>().value_or(-1);
  if (index < 0)
    spec.reject(fmt::format("must be a whole number from 0 to {}", std::numeric_limits<TokenId>::max()));
  return index;
}

Pattern read_pattern(const JsonCursor& spec) {
  if (const JsonCursor literal = spec["String"]) return Pattern::literal(literal.text());
  const std::string regex = spec["Regex"].text();
  try {
    return Pattern::regex(regex);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", spec.where(), std::string_view(error.what()));
  }
}

std::vector<JsonCursor> read_steps(const JsonCursor& stage, std::string_view key) {
  std::vector<JsonCursor> steps;
  std::vector<JsonCursor> pending = {stage};
  while (!pending.empty()) {
    JsonCursor next = std::move(pending.back());
    pending.pop_back();
    if (!next) continue;
    if (next["type"].text() == "Sequence") {
      if (!next[key]) next[key].reject("must be a list");
      const std::vector<JsonCursor> members = next[key].items();
      pending.insert(pending.end(), members.rbegin(), members.rend());
    } else {
      steps.push_back(std::move(next));
    }
  }
  return steps;
}

void fail_unsupported(const JsonCursor& spec, std::string_view what) {
  fail(ErrorCode::kUnsupported, "{}: {} is not supported", spec.where(), what);
}

void fail_unsupported_type(const JsonCursor& step) {
  fail_unsupported(step, "the type " + quote(step["type"].text()));
}

}  // namespace telquel
