#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json/cursor.h"
#include "telquel/types.h"
#include "tokenizer/regex/pattern.h"

// These functions read the types of value that occur in many places in a tokenizer.json.
namespace telquel {

std::string read_character(const JsonCursor& spec);
TokenId read_index(const JsonCursor& spec);    // a non-negative integer
Pattern read_pattern(const JsonCursor& spec);  // {"String": ...} or {"Regex": ...}

// Flattens a pipeline stage, such as the normalizer, into a list of steps. A stage of type Sequence is
// replaced, recursively, by the members under its `key`. A null stage has no steps, and any other is a single
// step.
std::vector<JsonCursor> read_steps(const JsonCursor& stage, std::string_view key);

[[noreturn]] void fail_unsupported(const JsonCursor& spec, std::string_view what);
[[noreturn]] void fail_unsupported_type(const JsonCursor& step);

}  // namespace telquel
