#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json/json.h"
#include "telquel/error.h"

namespace telquel {

// A value in a JSON tree together with its path, such as messages[2].content, so that an error can say where
// it is. A missing key reads as null, and reading a value of the wrong kind throws. The tree and `origin`
// must outlive the cursor.
class JsonCursor {
 public:
  // Makes a cursor for JSON from a request or an option. Errors are kInvalidArgument. `origin` names the
  // source in error messages, and may be empty.
  JsonCursor(const Json& value, std::string_view origin, std::string path = "")
      : value_(&value), origin_(origin), path_(std::move(path)) {}
  // Makes a cursor for JSON from a model's file. Errors are kBadFile, and a missing object reads as an empty
  // one.
  static JsonCursor in_file(const Json& value, std::string_view origin, std::string path = "");

  const Json& value() const { return *value_; }
  std::string_view origin() const { return origin_; }
  const std::string& path() const { return path_; }
  bool is(Json::Kind kind) const { return value_->kind == kind; }
  explicit operator bool() const { return !value_->is_null(); }

  JsonCursor operator[](std::string_view key) const;
  JsonCursor item(size_t index) const;    // `index` must be in range
  std::vector<JsonCursor> items() const;  // empty if the value is null
  std::vector<std::pair<std::string, JsonCursor>> members() const;

  const Json& object() const { return expect(Json::Kind::kObject, "an object"); }
  std::string text() const { return expect(Json::Kind::kString, "a string").text; }
  std::string text_or(std::string_view fallback) const { return *this ? text() : std::string(fallback); }
  bool flag_or(bool fallback) const { return flag().value_or(fallback); }
  // These return nothing if the value is null, and throw if it is out of range.
  std::optional<bool> flag() const;
  std::optional<double> number(double least, double most) const;
  std::optional<int64_t> integer(int64_t least, int64_t most) const;

  // The start of an error message, such as "path/config.json: rope_scaling.factor".
  std::string where() const;
  // The text that follows where() in an error message, such as "is 'two', but it must be a number".
  std::string mismatch(std::string_view expected) const;
  [[noreturn]] void reject(std::string_view complaint, std::optional<ErrorCode> code = {}) const;
  [[noreturn]] void refuse(std::string_view advice) const;  // throws kUnsupported

 private:
  const Json& expect(Json::Kind kind, std::string_view what) const;
  JsonCursor child(const Json& value, std::string_view separator, std::string_view step) const;

  const Json* value_;
  std::string_view origin_;
  std::string path_;
  bool is_in_file_ = false;
};

}  // namespace telquel
