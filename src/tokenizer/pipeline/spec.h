#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json/cursor.h"
#include "telquel/types.h"
#include "tokenizer/regex/pattern.h"

// Reads the kinds of value that recur in a tokenizer.json.
namespace telquel {

std::string read_character(const JsonCursor& spec);
TokenId read_index(const JsonCursor& spec);    // a whole number that is not negative
Pattern read_pattern(const JsonCursor& spec);  // {"String": ...} or {"Regex": ...}

// Flattens a pipeline stage into its steps. A Sequence gives its members under `key`, recursively, null gives
// none, and any other stage gives itself.
std::vector<JsonCursor> read_steps(const JsonCursor& stage, std::string_view key);

[[noreturn]] void fail_unsupported(const JsonCursor& spec, std::string_view what);
[[noreturn]] void fail_unsupported_type(const JsonCursor& step);

}  // namespace telquel
