#pragma once

#include <optional>
#include <string_view>

#include "jinja/value.h"

namespace telquel::jinja {

// Parses JSON as Python's json.loads does: keys keep their order, and large integers keep all their digits.
// Throws kInvalidArgument, naming `what`.
Value from_json(std::string_view json, Origin origin, std::string_view what);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
};

// Python's json.dumps.
Text to_json(const Value& value, const JsonStyle& style);

}  // namespace telquel::jinja
