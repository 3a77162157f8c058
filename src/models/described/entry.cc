#include "models/described/entry.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "base/parse.h"
#include "jinja/json.h"
#include "jinja/template.h"
#include "models/described/tensor_names.h"

namespace telquel::described {
namespace {

// These limits bound the time that loading an architecture.json can take. Real files need far less.
constexpr int64_t kMostEvaluations = 200'000;
constexpr size_t kMostBytesRead = 64'000'000;
constexpr size_t kBytesOfAnEntry = 128;
constexpr size_t kLongestText = 512;  // a scope's name is repeated in every value's name under it
constexpr size_t kMostDefaults = 256;
constexpr jinja::Limits kExpressionLimits{.steps = 10'000, .value_bytes = 1'000'000};

}  // namespace

Entry::Entry(JsonCursor object, Variables& variables) : object_(std::move(object)), variables_(&variables) {
  if (!object_.value().is_object())
    fail(ErrorCode::kBadFile, "{} {}", where(), object_.mismatch("an object"));
  count_reading(kBytesOfAnEntry + object_.path().size());
}

void Entry::count_reading(size_t bytes) const {
  variables_->bytes_read += bytes;
  if (variables_->bytes_read <= kMostBytesRead) return;
  fail(ErrorCode::kUnsupported,
       "{}: the blocks and the values that they use come to more than {}, over all layers; shorten them",
       where(), format_bytes(kMostBytesRead));
}

std::string Entry::where(std::string_view key) const {
  const JsonCursor found = key.empty() ? object_ : object_[key];
  const std::optional<int64_t> layer = variables_->layer;
  return fmt::format("{}{}{}", found.where(), found.path().empty() ? ": the description" : "",
                     layer ? fmt::format(" (in layer {})", *layer) : "");
}

void Entry::reject(std::string_view key, std::string_view expected) const {
  fail(ErrorCode::kBadFile, "{} {}", where(key), object_[key].mismatch(expected));
}

bool Entry::is_written(std::string_view key) const { return !written(key).is_null(); }

std::string Entry::written_text(std::string_view key) const {
  if (!written(key).is_string()) reject(key, "a string");
  std::string text = written(key).text;
  count_reading(text.size());
  return text;
}

void Entry::expect_keys(std::string_view required, std::string_view optional) const {
  const std::string all = fmt::format("{} {} comment", required, optional);
  const std::vector<std::string_view> known = split(all, " ");
  for (const std::string& key : object_.value().keys) {
    if (std::ranges::count(known, key) > 0) continue;
    fail(ErrorCode::kBadFile, "{} has the unknown key {}; the nearest is {}", where(), quote(key),
         nearest(key, known, 1));
  }
  for (const std::string_view key : split(required, " ")) {
    if (!is_written(key)) fail(ErrorCode::kBadFile, "{} is missing", where(key));
  }
}

Entry Entry::child(std::string_view key) const { return {object_[key], *variables_}; }

std::vector<Entry> Entry::entries_of(const JsonCursor& array) const {
  std::vector<Entry> entries;
  // Add entries one at a time, so that count_reading() stops a huge list before it fills memory.
  while (entries.size() < array.value().items.size())
    entries.emplace_back(array.item(entries.size()), *variables_);
  return entries;
}

std::vector<Entry> Entry::list(std::string_view key) const {
  if (is_written(key) && !written(key).is_array()) reject(key, "a list of blocks");
  return entries_of(object_[key]);
}

std::vector<std::vector<Entry>> Entry::lists(std::string_view key) const {
  const Json& outer = written(key);
  if (outer.is_null()) return {};
  if (!outer.is_array() || outer.items.empty() || !std::ranges::all_of(outer.items, &Json::is_array))
    reject(key, "a list of one or more lists of blocks");
  std::vector<std::vector<Entry>> inner;
  while (inner.size() < outer.items.size()) inner.push_back(entries_of(object_[key].item(inner.size())));
  return inner;
}

std::string Entry::look_up(std::string_view key, const std::string& name) const {
  Variables& known = *variables_;
  if (name == "layer" && known.layer) return std::to_string(*known.layer);
  if (known.config.has(name)) return known.config.json(name);
  if (known.defaults == nullptr || !known.defaults->object_.value().contains(name)) {
    if (known.config.is_null(name)) return "null";
    const std::vector<std::string> keys = known.config.keys();
    fail(ErrorCode::kBadFile, "{} uses {}, which is in neither the config nor \"defaults\"{}{}", where(key),
         quote(name), keys.empty() ? "" : "; the config's nearest keys are ",
         nearest(name, {keys.begin(), keys.end()}, 3));
  }
  const auto [place, is_new] = known.settled.try_emplace(name);
  if (known.settled.size() > kMostDefaults)
    fail(ErrorCode::kUnsupported, "{}: more than {} defaults are in use", where(key), kMostDefaults);
  if (is_new) place->second = known.defaults->evaluate(name).dump(Json::kCompact);
  if (place->second.empty()) fail(ErrorCode::kBadFile, "{} depends on itself", known.defaults->where(name));
  return place->second;
}

std::string Entry::render(std::string_view key, const std::string& source) const {
  if (++variables_->evaluations > kMostEvaluations)
    fail(ErrorCode::kUnsupported, "{}: more than {} expressions were needed", where(key), kMostEvaluations);
  const jinja::Template compiled(source, where(key));
  jinja::Dict values;
  for (const std::string& name : compiled.names()) {
    const std::string json = look_up(key, name);
    count_reading(json.size());
    values.set(name, jinja::from_json(json, jinja::Origin::kData, name));
  }
  return compiled.render(values, kExpressionLimits, true).text;
}

Json Entry::evaluate(std::string_view key) const {
  if (!written(key).is_string()) return written(key);
  std::optional<Json> result = Json::try_parse(render(key, "{{ (" + written_text(key) + ") | tojson }}"));
  if (!result) reject(key, "one expression, with a finite value");
  return std::move(*result);
}

int64_t Entry::integer(std::string_view key, int64_t least, int64_t most,
                       std::optional<int64_t> fallback) const {
  const Json value = evaluate(key);
  if (value.is_null() && fallback) return *fallback;
  const double number = value.as<double>().value_or(NAN);
  if (number == std::floor(number) && number >= static_cast<double>(least) &&
      number <= static_cast<double>(most))
    return static_cast<int64_t>(number);
  reject(key, fmt::format("a whole number from {} to {}{}", least, most,
                          written(key).is_string() ? ", and it gives " + quote(value.spelling()) : ""));
}

std::optional<int64_t> Entry::size_if_given(std::string_view key) const {
  return evaluate(key).is_null() ? std::nullopt : std::optional(size(key));
}

double Entry::number(std::string_view key, std::optional<double> fallback) const {
  const Json value = evaluate(key);
  if (value.is_null() && fallback) return *fallback;
  const double found = value.as<double>().value_or(INFINITY);
  if (std::abs(found) >= 1e38) reject(key, "a number");
  return found;
}

bool Entry::flag(std::string_view key, bool fallback) const {
  if (!is_written(key)) return fallback;
  const Json value = evaluate(key);
  if (value.kind != Json::Kind::kBoolean) reject(key, "true or false");
  return value.text == "true";
}

std::string Entry::text(std::string_view key, std::optional<std::string_view> fallback) const {
  if (!is_written(key) && fallback) return std::string(*fallback);
  const std::string source = written_text(key);
  std::string text = source.find('{') == std::string::npos ? source : render(key, source);
  if (text.size() > kLongestText) reject(key, fmt::format("a text of at most {} bytes", kLongestText));
  return text;
}

std::vector<std::string> Entry::texts(std::string_view key) const {
  const Json& given = written(key);
  if (!given.is_null() && (!given.is_array() || !std::ranges::all_of(given.items, &Json::is_string)))
    reject(key, "a list of strings");
  std::vector<std::string> found;
  std::ranges::transform(given.items, std::back_inserter(found), &Json::text);
  return found;
}

Config Entry::settings(std::string_view key, std::string_view known_keys) const {
  Json value = evaluate(key);
  if (value.is_null()) value = Json::object();
  if (!value.is_object()) reject(key, "an object");
  count_reading(value.dump(Json::kCompact).size());
  Entry(JsonCursor::in_file(value, object_.origin(), object_[key].path()), *variables_)
      .expect_keys("", known_keys);
  return {std::move(value), where(key)};
}

}  // namespace telquel::described
