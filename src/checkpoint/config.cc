#include "checkpoint/config.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>

#include "base/error.h"

namespace telquel {
namespace {

std::optional<int64_t> as_whole(const Json& value) {
  const double number = value.as<double>().value_or(NAN);
  if (number != std::floor(number) || std::abs(number) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(number);
}

std::optional<std::string> as_text(const Json& value) {
  return value.is_string() ? std::optional(value.text) : std::nullopt;
}

Json parse_setting(std::string_view value) { return Json::try_parse(value).value_or(Json(value)); }

// Reads one key as a T, or returns `fallback` if the key is absent. `convert` returns nullopt for a value of
// the wrong kind.
template <class T, class Fallback>
T read_one(const Config& config, std::string_view key, const Fallback& fallback,
           std::optional<T> (*convert)(const Json&), std::string_view expected) {
  const Json& value = config.value(key);
  if (value.is_null() && fallback) return T(*fallback);
  std::optional<T> converted = convert(value);
  if (!converted) config.reject(key, expected);
  return std::move(*converted);
}

template <class T>
std::vector<T> read_list(const Config& config, std::string_view key, std::optional<T> (*convert)(const Json&),
                         std::string_view expected) {
  const Json& value = config.value(key);
  std::vector<T> items;
  if (value.is_null()) return items;
  for (const Json& item : value.is_array() ? std::span(value.items) : std::span(&value, 1)) {
    std::optional<T> converted = convert(item);
    if (!converted) config.reject(key, expected);
    items.push_back(std::move(*converted));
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
  std::map<std::string, std::string> sources;
  bool bare = false;
};

Config::Config() : Config(Json::object(), "the config") {}

Config::Config(Json object, std::string origin)
    : document_(std::make_shared<Document>(Document{std::move(object), std::move(origin)})) {
  if (!document_->root.is_object())
    fail(ErrorCode::kBadFile, "{} does not hold a JSON object", document_->origin);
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
  if (Json& slot = document_->root.slot(key); slot.is_null() && !is_override(key))
    slot = parse_setting(value);
}

void Config::mark_unreadable(std::string_view key) { document_->unreadable.emplace(key); }

void Config::name_source(std::string_view key, std::string_view source) {
  document_->sources[std::string(key)] = source;
}

void Config::set(std::string_view key, std::string_view value) {
  if (key.empty() || std::ranges::count(key, '.') >= kDeepestJson) {
    fail(ErrorCode::kInvalidArgument, "cannot set the config key {}", quote(key));
  }
  const std::string path = object()[key].path();
  Json* slot = &document_->root;
  for (size_t begin = 0; begin <= path.size();) {
    const size_t end = std::min(path.find('.', begin), path.size());
    if (!slot->is_object() && !slot->is_null()) {
      fail(ErrorCode::kInvalidArgument, "cannot set {}: {} is not an object", quote(key),
           quote(path.substr(0, begin - 1)));
    }
    slot = &slot->slot(path.substr(begin, end - begin));
    begin = end + 1;
  }
  *slot = parse_setting(value);
  document_->overrides.insert(path);
  document_->unread_overrides.insert(path);
}

bool Config::is_override(std::string_view key) const {
  return document_->overrides.contains(object()[key].path());
}

void Config::lift(std::string_view key) {
  const Json inner = child(key).object().value();
  Json& root = document_->root;
  for (const std::string& name : inner.keys) {
    if (root.contains(name)) root.set("outer_" + name, root[name]);
    root.set(name, inner[name]);
  }
}

std::vector<std::string> Config::unread_overrides() const {
  return {document_->unread_overrides.begin(), document_->unread_overrides.end()};
}

JsonCursor Config::object() const {
  JsonCursor cursor = JsonCursor::in_file(document_->root, document_->origin);
  for (const std::string& step : steps_) cursor = cursor[step];
  return cursor;
}

const Json& Config::value(std::string_view key) const {
  const JsonCursor parent = object();
  const JsonCursor found = parent[key];
  document_->unread_overrides.erase(found.path());
  if (document_->unreadable.contains(found.path()) && !parent.value().contains(key)) {
    found.reject(
        fmt::format("is saved as a Python object, which cannot be read; add --set {}=VALUE", found.path()),
        ErrorCode::kUnsupported);
  }
  return found.value();
}

bool Config::has(std::string_view key) const { return !value(key).is_null(); }

bool Config::is_null(std::string_view key) const { return !has(key) && object().value().contains(key); }

bool Config::is_set(std::string_view key) const {
  const Json& given = value(key);
  if (given.kind == Json::Kind::kBoolean) return given.text == "true";
  return !given.text.empty() || !given.items.empty();
}

std::vector<std::string> Config::keys() const {
  const JsonCursor cursor = object();
  std::vector<std::string> names(cursor.value().keys.begin(), cursor.value().keys.end());
  std::ranges::sort(names);
  return names;
}

Config Config::child(std::string_view key) const {
  if (has(key) && !value(key).is_object()) reject(key, "an object");
  Config inner = *this;
  inner.steps_.emplace_back(key);
  return inner;
}

int64_t Config::integer(std::string_view key, std::optional<int64_t> fallback) const {
  return read_one(*this, key, fallback, as_whole, "a whole number");
}

int64_t Config::size(std::string_view key, std::optional<int64_t> fallback) const {
  const int64_t found = integer(key, fallback);
  if (found < 1 || found > (1 << 30)) reject(key, "between 1 and 2^30");
  return found;
}

double Config::number(std::string_view key, std::optional<double> fallback) const {
  const auto convert = [](const Json& given) {
    const std::optional<double> found = given.as<double>();
    return found && std::abs(*found) < 1e38 ? found : std::nullopt;
  };
  return read_one(*this, key, fallback, +convert, "a number");
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
  const double found = number(key, fallback);
  if (found <= 0) reject(key, "above zero");
  return found;
}

bool Config::flag(std::string_view key, std::optional<bool> fallback) const {
  const auto convert = [](const Json& given) {
    return given.kind == Json::Kind::kBoolean ? std::optional(given.text == "true") : std::nullopt;
  };
  return read_one(*this, key, fallback, +convert, "true or false");
}

std::string Config::text(std::string_view key, std::optional<std::string_view> fallback) const {
  return read_one(*this, key, fallback, as_text, "a string");
}

std::string Config::spelling(std::string_view key) const { return has(key) ? value(key).spelling() : ""; }

std::string Config::json(std::string_view key) const { return value(key).dump(Json::kCompact); }

std::string Config::dump() const { return object().value().dump(Json::kCompact); }

std::vector<int64_t> Config::integers(std::string_view key) const {
  return read_list(*this, key, as_whole, "a whole number or a list of them");
}

std::vector<std::string> Config::texts(std::string_view key) const {
  return read_list(*this, key, as_text, "a list of strings");
}

std::string Config::where(std::string_view key) const {
  const JsonCursor found = object()[key];
  const auto source = document_->sources.find(found.path());
  if (source == document_->sources.end() || is_override(key)) return found.where();
  return fmt::format("{}: {} (read as {})", document_->origin, source->second, found.path());
}

std::string Config::not_implemented(std::string_view key) const {
  return fmt::format("{} is {}, which is not supported; use a checkpoint that was made without it",
                     where(key), quote(spelling(key)));
}

void Config::reject(std::string_view key, std::string_view expected) const {
  const JsonCursor found = object()[key];
  if (!has(key) && is_bare()) {
    fail(ErrorCode::kNotFound,
         "{0} has no config.json beside it, and does not tell {1}; add --set {1}=VALUE, with {2}",
         document_->origin, found.path(), expected);
  }
  fail(ErrorCode::kBadFile, "{} {}", where(key), found.mismatch(expected));
}

}  // namespace telquel
