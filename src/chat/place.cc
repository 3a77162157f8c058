#include "chat/place.h"

#include "base/error.h"
#include "base/parse.h"

namespace telquel {
namespace {

using Kind = JsonValue::Kind;

template <class Number>
std::optional<Number> number_within(const JsonValue& value, Number least, Number most) {
  if (value.kind != Kind::kNumber) return std::nullopt;
  std::string_view text = value.text;
  if (text.ends_with(".0")) text.remove_suffix(2);  // some clients write integers as 5.0
  const std::optional<Number> number = parse_number<Number>(text);
  return number && *number >= least && *number <= most ? number : std::nullopt;
}

}  // namespace

Place Place::operator[](std::string_view key) const { return member(object()[key], key); }

Place Place::member(const JsonValue& value, std::string_view key) const {
  return {value, origin_, fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key)};
}

std::vector<Place> Place::items() const {
  if (*this) expect(Kind::kArray, "a list");
  std::vector<Place> places;
  places.reserve(value_->items.size());
  for (const JsonValue& item : value_->items)
    places.emplace_back(item, origin_, fmt::format("{}[{}]", path_, places.size()));
  return places;
}

std::vector<std::pair<std::string, Place>> Place::members() const {
  if (*this) object();
  std::vector<std::pair<std::string, Place>> places;
  places.reserve(value_->keys.size());
  for (const std::string& key : value_->keys)
    places.emplace_back(key, member(value_->items[places.size()], quote(key)));
  return places;
}

bool Place::flag_or(bool fallback) const {
  return *this ? expect(Kind::kBoolean, "true or false").text == "true" : fallback;
}

std::optional<double> Place::number(double least, double most) const {
  const std::optional<double> found = number_within(*value_, least, most);
  if (*this && !found) reject(fmt::format("must be a number from {} to {}", least, most));
  return found;
}

std::optional<int64_t> Place::integer(int64_t least, int64_t most) const {
  const std::optional<int64_t> found = number_within(*value_, least, most);
  if (*this && !found) reject(fmt::format("must be a whole number from {} to {}", least, most));
  return found;
}

void Place::reject(std::string_view complaint, ErrorCode code) const {
  fail(code, "{}{}{} {}", origin_, origin_.empty() ? "" : ": ", path_.empty() ? "the request" : path_,
       complaint);
}

void Place::refuse(std::string_view advice) const {
  const std::string given = is(Kind::kString) ? fmt::format("is {}, which ", quote(value_->text)) : "";
  reject(fmt::format("{}is not supported; {}", given, advice), ErrorCode::kUnsupported);
}

const JsonValue& Place::expect(Kind kind, std::string_view what) const {
  if (!is(kind)) reject(fmt::format("{}must be {}", *this ? "" : "is missing or null, but ", what));
  return *value_;
}

}  // namespace telquel
