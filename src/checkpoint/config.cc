#include "checkpoint/config.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"

namespace telquel {
namespace {

bool is_whole(const Json& value) {
  return value.is_number() && std::abs(value.get<double>()) <= 0x1p53 &&
         value.get<double>() == std::floor(value.get<double>());
}

bool is_string(const Json& value) { return value.is_string(); }

Json parse_setting(std::string_view key, std::string_view value) {
  return Json::accept(value) ? parse_json(value, key) : Json(value);
}

template <class T, class Fallback>
T read_one(const Config& config, std::string_view key, const Json* value, const Fallback& fallback,
           bool (*fits)(const Json&), std::string_view expected) {
  if (value == nullptr && fallback) return T(*fallback);
  if (value == nullptr || !fits(*value)) config.reject(key, expected);
  return value->get<T>();
}

template <class T>
std::vector<T> read_list(const Config& config, std::string_view key, const Json* value,
                         bool (*fits)(const Json&), std::string_view expected) {
  std::vector<T> items;
  if (value == nullptr) return items;
  if (value->is_object()) config.reject(key, expected);
  for (const Json& item : *value) {
    if (!fits(item)) config.reject(key, expected);
    items.push_back(item.get<T>());
  }
  return items;
}

}  // namespace

struct Config::Document {
  Json root;
  std::string origin;
  std::set<std::string> overrides;
  std::set<std::string> unread_overrides;
  std::set<std::string> unreadable;
  bool bare = false;
};

Config::Config() : Config(Json::object(), "the config") {}

Config::Config(Json object, std::string origin)
    : document_(std::make_shared<Document>(Document{std::move(object), std::move(origin)})),
      object_(&document_->root) {
  if (!object_->is_object()) fail(ErrorCode::kBadFile, "{} does not hold a JSON object", document_->origin);
}

Config Config::from_file(const Path& path) { return {read_json_file(path), path.string()}; }

Config Config::bare(const Path& weights) {
  Config config(Json::object(), weights.string());
  config.document_->bare = true;
  return config;
}

bool Config::is_bare() const { return document_->bare; }

void Config::require_if_bare(std::string_view key, std::string_view expected) const {
  if (is_bare() && !has(key)) reject(key, expected);
}

void Config::supply(std::string_view key, std::string_view value) {
  if (Json& slot = document_->root[key]; slot.is_null() && !is_override(key))
    slot = parse_setting(key, value);
}

void Config::mark_unreadable(std::string_view key) { document_->unreadable.emplace(key); }

void Config::set(std::string_view key, std::string_view value) {
  if (key.empty() || std::ranges::count(key, '.') >= kDeepestJson) {
    fail(ErrorCode::kInvalidArgument, "cannot set the config key {}", quote(key));
  }
  const std::string path = prefix_ + std::string(key);
  Json* slot = &document_->root;
  for (size_t begin = 0; begin <= path.size();) {
    const size_t end = std::min(path.find('.', begin), path.size());
    if (!slot->is_object() && !slot->is_null()) {
      fail(ErrorCode::kInvalidArgument, "cannot set {}: {} is not an object", quote(key),
           quote(path.substr(0, begin - 1)));
    }
    slot = &(*slot)[path.substr(begin, end - begin)];
    begin = end + 1;
  }
  *slot = parse_setting(key, value);
  document_->overrides.insert(path);
  document_->unread_overrides.insert(path);
}

bool Config::is_override(std::string_view key) const {
  return document_->overrides.contains(prefix_ + std::string(key));
}

void Config::lift(std::string_view key) {
  const Json inner = *child(key).object_;
  Json& root = document_->root;
  for (auto item = inner.begin(); item != inner.end(); ++item) {
    if (root.contains(item.key())) root["outer_" + item.key()] = root[item.key()];
    root[item.key()] = item.value();
  }
}

std::vector<std::string> Config::unread_overrides() const {
  return {document_->unread_overrides.begin(), document_->unread_overrides.end()};
}

const Json* Config::find(std::string_view key) const {
  const std::string path = prefix_ + std::string(key);
  document_->unread_overrides.erase(path);
  const auto found = object_->find(key);
  if (found == object_->end() && document_->unreadable.contains(path)) {
    fail(ErrorCode::kUnsupported, "{} is saved as a Python object, which cannot be read; add --set {}=VALUE",
         where(key), path);
  }
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Config::has(std::string_view key) const { return find(key) != nullptr; }

bool Config::is_null(std::string_view key) const { return !has(key) && object_->contains(key); }

bool Config::is_set(std::string_view key) const {
  const Json* value = find(key);
  // NOLINTNEXTLINE(readability-container-size-empty): Json::empty() is false for every string.
  return value != nullptr && !value->empty() && *value != false && *value != "";
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (auto item = object_->begin(); item != object_->end(); ++item) names.push_back(item.key());
  return names;
}

Config Config::child(std::string_view key) const {
  static const Json kEmpty = Json::object();
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) reject(key, "an object");
  Config inner = *this;
  inner.object_ = value != nullptr ? value : &kEmpty;
  inner.prefix_ = fmt::format("{}{}.", prefix_, key);
  return inner;
}

int64_t Config::integer(std::string_view key, std::optional<int64_t> fallback) const {
  return read_one<int64_t>(*this, key, find(key), fallback, is_whole, "a whole number");
}

int64_t Config::size(std::string_view key, std::optional<int64_t> fallback) const {
  const int64_t value = integer(key, fallback);
  if (value < 1 || value > (1 << 30)) reject(key, "between 1 and 2^30");
  return value;
}

double Config::number(std::string_view key, std::optional<double> fallback) const {
  const auto fits = [](const Json& value) {
    return value.is_number() && std::abs(value.get<double>()) < 1e38;
  };
  return read_one<double>(*this, key, find(key), fallback, fits, "a number");
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = number(key, fallback);
  if (value <= 0) reject(key, "above zero");
  return value;
}

bool Config::flag(std::string_view key, std::optional<bool> fallback) const {
  const auto fits = [](const Json& value) { return value.is_boolean(); };
  return read_one<bool>(*this, key, find(key), fallback, fits, "true or false");
}

std::string Config::text(std::string_view key, std::optional<std::string_view> fallback) const {
  return read_one<std::string>(*this, key, find(key), fallback, is_string, "a string");
}

std::string Config::spelling(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return "";
  return value->is_string() ? value->get<std::string>() : json(key);
}

std::string Config::json(std::string_view key) const {
  const Json* value = find(key);
  return value == nullptr ? "null" : value->dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::vector<int64_t> Config::integers(std::string_view key) const {
  return read_list<int64_t>(*this, key, find(key), is_whole, "a whole number or a list of them");
}

std::vector<std::string> Config::texts(std::string_view key) const {
  return read_list<std::string>(*this, key, find(key), is_string, "a list of strings");
}

std::string Config::where(std::string_view key) const {
  return fmt::format("{}: {}{}", document_->origin, prefix_, key);
}

std::string Config::not_implemented(std::string_view key) const {
  return fmt::format("{} is {}, which is not supported; use a checkpoint that was made without it",
                     where(key), quote(spelling(key)));
}

void Config::reject(std::string_view key, std::string_view expected) const {
  if (!has(key) && is_bare()) {
    fail(ErrorCode::kNotFound,
         "{0} has no config.json beside it, and does not tell {1}{2}; add --set {1}{2}=VALUE, with {3}",
         document_->origin, prefix_, key, expected);
  }
  if (!has(key)) fail(ErrorCode::kBadFile, "{} is missing; it must be {}", where(key), expected);
  fail(ErrorCode::kBadFile, "{} is {}, but it must be {}", where(key), quote(spelling(key)), expected);
}

}  // namespace telquel
