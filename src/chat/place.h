#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json/json_value.h"
#include "telquel/error.h"

namespace telquel {

// A cursor on a request's JSON: a value and its path, for error messages. A missing key reads as null.
// `value` and `origin`, which may be empty, must outlive it. Reading a value of the wrong kind throws
// kInvalidArgument.
class Place {
 public:
  Place(const JsonValue& value, std::string_view origin, std::string path = "")
      : value_(&value), origin_(origin), path_(std::move(path)) {}

  const JsonValue& value() const { return *value_; }
  bool is(JsonValue::Kind kind) const { return value_->kind == kind; }
  explicit operator bool() const { return !value_->is_null(); }

  Place operator[](std::string_view key) const;
  std::vector<Place> items() const;  // empty if the value is null
  std::vector<std::pair<std::string, Place>> members() const;

  const JsonValue& object() const { return expect(JsonValue::Kind::kObject, "an object"); }
  std::string text() const { return expect(JsonValue::Kind::kString, "a string").text; }
  std::string text_or(std::string_view fallback) const { return *this ? text() : std::string(fallback); }
  bool flag_or(bool fallback) const;
  // These return nothing if the value is null, and throw if it is out of range.
  std::optional<double> number(double least, double most) const;
  std::optional<int64_t> integer(int64_t least, int64_t most) const;

  [[noreturn]] void reject(std::string_view complaint, ErrorCode code = ErrorCode::kInvalidArgument) const;
  [[noreturn]] void refuse(std::string_view advice) const;  // throws kUnsupported

 private:
  const JsonValue& expect(JsonValue::Kind kind, std::string_view what) const;
  Place member(const JsonValue& value, std::string_view key) const;

  const JsonValue* value_;
  std::string_view origin_;
  std::string path_;
};

}  // namespace telquel
