#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace telquel {

// A JSON tree for data that ends up in a prompt. Unlike Json, it preserves the order of keys and every digit
// of an integer. Parsing takes O(n log n) in the number of keys.
struct JsonValue {
  enum class Kind { kNull, kBoolean, kNumber, kString, kArray, kObject };

  Kind kind = Kind::kNull;
  std::string text;               // of a string, or the spelling of a boolean or a number
  std::vector<JsonValue> items;   // of an array, or the values of an object
  std::vector<std::string> keys;  // of an object

  // Throws kInvalidArgument, naming `origin` and the position of the error.
  static JsonValue parse(std::string_view json, std::string_view origin);
  static std::optional<JsonValue> try_parse(std::string_view json);

  static JsonValue string(std::string_view text) { return {Kind::kString, std::string(text)}; }
  static JsonValue array() { return {Kind::kArray}; }
  static JsonValue object() { return {Kind::kObject}; }

  bool is_null() const { return kind == Kind::kNull; }

  // Returns a JSON null if this is not an object, or lacks the key.
  const JsonValue& operator[](std::string_view key) const;
  void set(std::string_view key, JsonValue value);

  // Matches Python's json.dumps(value, ensure_ascii=False), which wrote the JSON in the models' training
  // data.
  std::string dump() const;
};

}  // namespace telquel
