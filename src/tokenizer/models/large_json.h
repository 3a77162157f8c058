#pragma once

#include <simdjson.h>

#include <string>
#include <string_view>

#include "base/error.h"
#include "base/os/file.h"

// Helpers shared by the readers of vocabulary files.
namespace telquel {

std::string read_tokenizer_file(const Path& path);

// Parses a JSON file with simdjson. The returned element points into `document`.
simdjson::dom::element parse_file(const Path& path, simdjson::dom::document& document);

template <class T, class Value>
T expect(const Value& value, const Path& path, std::string_view complaint) {
  T result;
  if (value.get(result) != simdjson::SUCCESS) fail(ErrorCode::kBadFile, "{}: {}", path.string(), complaint);
  return result;
}

}  // namespace telquel
