#include "base/json/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace telquel {

size_t JsonKeys::find(std::string_view key) const {
  if (!index_) return std::ranges::find(names_, key) - names_.begin();
  const auto found = index_->find(key);
  return found != index_->end() ? found->second : size();
}

void JsonKeys::push_back(std::string_view key) {
  constexpr size_t kMostWithoutIndex = 64;
  names_.emplace_back(key);
  if (size() <= kMostWithoutIndex) return;
  const size_t first_new = index_ ? size() - 1 : 0;
  if (!index_) index_ = std::make_unique<Index>();
  for (size_t i = first_new; i < size(); ++i) index_->try_emplace(names_[i], i);
}

// As in Python, a double is written as the shortest text that parses back to the same value, with ".0" added
// if it would look like an integer.
Json::Json(double value) {
  if (!std::isfinite(value)) return;
  kind = Kind::kNumber;
  text = fmt::format("{}", value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
}

Json Json::number(std::string_view spelling) {
  Json json(spelling);
  json.kind = Kind::kNumber;
  return json;
}

Json Json::array(std::initializer_list<Json> values) {
  Json json;
  json.kind = Kind::kArray;
  json.items = values;
  return json;
}

Json Json::object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json json;
  json.kind = Kind::kObject;
  for (const auto& [key, value] : members) json.set(key, value);
  return json;
}

const Json& Json::operator[](std::string_view key) const {
  static const Json kAbsent;
  const size_t position = keys.find(key);
  return position < keys.size() ? items[position] : kAbsent;
}

Json& Json::slot(std::string_view key) {
  if (is_null()) kind = Kind::kObject;
  if (const size_t position = keys.find(key); position < keys.size()) return items[position];
  keys.push_back(key);
  return items.emplace_back();
}

Json& Json::set(std::string_view key, Json value) {
  slot(key) = std::move(value);
  return *this;
}

Json& Json::push(Json item) {
  if (is_null()) kind = Kind::kArray;
  items.push_back(std::move(item));
  return *this;
}

}  // namespace telquel
