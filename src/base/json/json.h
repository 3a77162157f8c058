#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json/keys.h"
#include "base/os/file.h"
#include "base/parse.h"

namespace telquel {

inline constexpr int kDeepestJson = 128;

// A JSON tree. It keeps the order of keys and every digit of an integer, because both end up in prompts. Each
// value takes about 100 bytes, so vocabularies and the headers of weight files are read with simdjson
// instead.
struct Json {
  // A kWritten value is only for output: its text is finished JSON, which dump() copies as it is.
  enum class Kind { kNull, kBoolean, kNumber, kString, kArray, kObject, kWritten };

  enum Style {
    // Matches Python's json.dumps(value, ensure_ascii=False), which is how the JSON in the models' training
    // data was formatted.
    kPython,
    // One line without spaces. Invalid UTF-8 becomes U+FFFD. Unicode's line breaks are escaped too, because
    // some clients split a stream at them.
    kCompact,
    // Indented, for the command line's JSON output. Non-ASCII characters are escaped, so that a terminal can
    // safely show any name.
    kIndented,
  };

  Kind kind = Kind::kNull;
  std::string text;         // a string's contents, or the literal text of a boolean or a number
  std::vector<Json> items;  // an array's elements, or an object's values
  JsonKeys keys;            // an object's keys, in the same order as `items`

  // C++ values convert implicitly, so that a document can be built in the shape of its JSON:
  // Json::object({{"id", 7}, {"tags", Json::array({"a", "b"})}}).
  Json(std::nullptr_t = nullptr) {}
  Json(std::same_as<bool> auto value) : kind(Kind::kBoolean), text(value ? "true" : "false") {}
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  Json(Integer value) : kind(Kind::kNumber), text(std::to_string(value)) {}
  Json(double value);  // NaN and infinity become null
  Json(std::string value) : kind(Kind::kString), text(std::move(value)) {}
  Json(std::string_view value) : Json(std::string(value)) {}
  Json(const char* value) : Json(std::string(value)) {}
  template <class Value>
  Json(const std::optional<Value>& value) : Json(value ? Json(*value) : Json()) {}
  template <class Value>
  Json(const std::vector<Value>& values) : kind(Kind::kArray), items(values.begin(), values.end()) {}

  static Json number(std::string_view spelling);  // does not check that `spelling` is a valid number
  static Json array(std::initializer_list<Json> values = {});
  static Json object(std::initializer_list<std::pair<std::string_view, Json>> members = {});

  // Throws kInvalidArgument, naming `origin` and the position of the error. As in Python, a repeated key
  // keeps its first position and takes its last value.
  static Json parse(std::string_view json, std::string_view origin);
  static std::optional<Json> try_parse(std::string_view json);

  bool is_null() const { return kind == Kind::kNull; }
  bool is_string() const { return kind == Kind::kString; }
  bool is_array() const { return kind == Kind::kArray; }
  bool is_object() const { return kind == Kind::kObject; }

  // Returns nothing unless this is a number that the type can hold. 5.0 is not an integer here.
  template <class Number>
  std::optional<Number> as() const {
    return kind == Kind::kNumber ? parse_number<Number>(text) : std::nullopt;
  }

  bool contains(std::string_view key) const { return keys.find(key) < keys.size(); }
  // Returns a JSON null if this is not an object, or lacks the key.
  const Json& operator[](std::string_view key) const;

  // If this value is null, these first turn it into an empty object or array. Adding a member or an item
  // invalidates references to the existing ones.
  Json& slot(std::string_view key);             // returns the key's value, and adds a null if it is absent
  Json& set(std::string_view key, Json value);  // returns this object
  Json& push(Json item);                        // returns this array

  std::string dump(Style style = kPython) const;
  // Returns a string's contents without quotes, and any other value as compact JSON.
  std::string spelling() const { return is_string() ? text : dump(kCompact); }

  // These serialise a value at once, into a kWritten value. The compact text takes far less memory than a
  // tree.
  Json written() const;
  template <class Range, class Convert>
  static Json written_array(const Range& range, const Convert& convert) {
    Json list = array().written();
    for (const auto& item : range) list.append_written(convert(item));
    return list;
  }

 private:
  void append_written(const Json& item);
};

// Reads the JSON of a file that Python may have written, so a bare NaN or Infinity is accepted, as a string.
// Throws kBadFile, naming `origin` and the position of the error.
Json parse_json_file(std::string_view text, std::string_view origin);
Json read_json_file(const Path& path);

// Returns an upper bound on the number of values in `json`, without parsing it. An empty list or object
// counts twice.
int64_t count_json_values(std::string_view json);

// The escape for a character in a JSON string, such as \n or \u00e9.
std::string json_escape(char32_t code);

}  // namespace telquel
