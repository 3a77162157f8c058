#include "base/json/cursor.h"

#include "base/error.h"
#include "base/parse.h"
#include "base/utf8.h"

namespace telquel {
namespace {

template <class Number>
std::optional<Number> json_number_within(const Json& value, Number least, Number most) {
  if (value.kind != Json::Kind::kNumber) return std::nullopt;
  std::string_view text = value.text;
  if (text.ends_with(".0")) text.remove_suffix(2);  // some clients write integers as 5.0
  const std::optional<Number> number = parse_number<Number>(text);
  return number && *number >= least && *number <= most ? number : std::nullopt;
}

}  // namespace

JsonCursor JsonCursor::in_file(const Json& value, std::string_view origin, std::string path) {
  JsonCursor cursor(value, origin, std::move(path));
  cursor.is_in_file_ = true;
  return cursor;
}

JsonCursor JsonCursor::child(const Json& value, std::string_view separator, std::string_view step) const {
  JsonCursor inner = *this;
  inner.value_ = &value;
  inner.path_.append(path_.empty() ? "" : separator).append(step);
  return inner;
}

JsonCursor JsonCursor::operator[](std::string_view key) const {
  if (*this || !is_in_file_) object();
  return child((*value_)[key], ".", key);
}

JsonCursor JsonCursor::item(size_t index) const {
  return child(value_->items[index], "", fmt::format("[{}]", index));
}

std::vector<JsonCursor> JsonCursor::items() const {
  if (*this) expect(Json::Kind::kArray, "a list");
  std::vector<JsonCursor> found;
  found.reserve(value_->items.size());
  for (size_t i = 0; i < value_->items.size(); ++i) found.push_back(item(i));
  return found;
}

std::vector<std::pair<std::string, JsonCursor>> JsonCursor::members() const {
  if (*this) object();
  std::vector<std::pair<std::string, JsonCursor>> found;
  found.reserve(value_->keys.size());
  for (const std::string& key : value_->keys)
    found.emplace_back(key, child(value_->items[found.size()], ".", quote(key)));
  return found;
}

std::optional<bool> JsonCursor::flag() const {
  if (!*this) return std::nullopt;
  return expect(Json::Kind::kBoolean, "true or false").text == "true";
}

std::optional<double> JsonCursor::number(double least, double most) const {
  const std::optional<double> found = json_number_within(*value_, least, most);
  if (*this && !found) reject(fmt::format("must be a number from {} to {}", least, most));
  return found;
}

std::optional<int64_t> JsonCursor::integer(int64_t least, int64_t most) const {
  const std::optional<int64_t> found = json_number_within(*value_, least, most);
  if (*this && !found) reject(fmt::format("must be a whole number from {} to {}", least, most));
  return found;
}

std::string JsonCursor::where() const {
  if (path_.empty() && is_in_file_) return std::string(origin_);
  return fmt::format("{}{}{}", origin_, origin_.empty() ? "" : ": ",
                     path_.empty() ? "the request" : escape_controls(path_));
}

std::string JsonCursor::mismatch(std::string_view expected) const {
  if (!*this) return fmt::format("is missing; it must be {}", expected);
  return fmt::format("is {}, but it must be {}", quote(value_->spelling()), expected);
}

void JsonCursor::reject(std::string_view complaint, std::optional<ErrorCode> code) const {
  fail(code.value_or(is_in_file_ ? ErrorCode::kBadFile : ErrorCode::kInvalidArgument), "{} {}", where(),
       complaint);
}

void JsonCursor::refuse(std::string_view advice) const {
  const std::string given = value_->is_string() ? fmt::format("is {}, which ", quote(value_->text)) : "";
  reject(fmt::format("{}is not supported; {}", given, advice), ErrorCode::kUnsupported);
}

const Json& JsonCursor::expect(Json::Kind kind, std::string_view what) const {
  if (!is(kind))
    reject(fmt::format("{}must be {}", *this || is_in_file_ ? "" : "is missing or null, but ", what));
  return *value_;
}

}  // namespace telquel
