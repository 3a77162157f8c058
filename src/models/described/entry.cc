#include "models/described/entry.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "jinja/json.h"
#include "jinja/template.h"
#include "models/described/tensor_names.h"

namespace telquel::described {
namespace {

// Far more than any description needs, and together a bound on the time that one can take.
constexpr int64_t kMostEvaluations = 200'000;
constexpr size_t kMostBytesRead = 64'000'000;
constexpr size_t kBytesOfAnEntry = 128;
constexpr size_t kLongestText = 512;  // a name is repeated in that of every value under it
constexpr size_t kMostDefaults = 256;
constexpr jinja::Limits kExpressionLimits{.steps = 10'000, .value_bytes = 1'000'000};

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find(' ', begin), text.size());
    if (end > begin) words.push_back(text.substr(begin, end - begin));
  }
  return words;
}

std::string spell(const Json& value) {
  return quote(value.is_string() ? value.get<std::string>() : value.dump());
}

}  // namespace

Entry::Entry(const Json& object, std::string file, std::string path, Variables& variables)
    : object_(&object), file_(std::move(file)), path_(std::move(path)), variables_(&variables) {
  if (!object.is_object())
    fail(ErrorCode::kBadFile, "{} is {}, but it must be an object", where(), spell(object));
  count_reading(kBytesOfAnEntry + path_.size());
}

void Entry::count_reading(size_t bytes) const {
  variables_->bytes_read += bytes;
  if (variables_->bytes_read <= kMostBytesRead) return;
  fail(ErrorCode::kUnsupported,
       "{}: the blocks and the values that they use come to more than {}, over all layers; shorten them",
       where(), format_bytes(kMostBytesRead));
}

std::string Entry::path_of(std::string_view key) const {
  return fmt::format("{}{}{}", path_, path_.empty() || key.empty() ? "" : ".", key);
}

std::string Entry::where(std::string_view key) const {
  const std::string path = path_of(key);
  const std::optional<int64_t> layer = variables_->layer;
  return fmt::format("{}: {}{}", file_, path.empty() ? "the description" : path,
                     layer ? fmt::format(" (in layer {})", *layer) : "");
}

void Entry::reject(std::string_view key, std::string_view expected) const {
  const Json& value = written(key);
  if (value.is_null()) fail(ErrorCode::kBadFile, "{} is missing; it must be {}", where(key), expected);
  fail(ErrorCode::kBadFile, "{} is {}, but it must be {}", where(key), spell(value), expected);
}

const Json& Entry::written(std::string_view key) const {
  static const Json kNull;
  const auto found = object_->find(key);
  return found == object_->end() ? kNull : *found;
}

bool Entry::is_written(std::string_view key) const { return !written(key).is_null(); }

std::string Entry::written_text(std::string_view key) const {
  if (!written(key).is_string()) reject(key, "a string");
  std::string text = written(key).get<std::string>();
  count_reading(text.size());
  return text;
}

void Entry::expect_keys(std::string_view required, std::string_view optional) const {
  const std::string all = fmt::format("{} {} comment", required, optional);
  const std::vector<std::string_view> known = words_of(all);
  for (auto item = object_->begin(); item != object_->end(); ++item) {
    if (std::ranges::count(known, item.key()) > 0) continue;
    fail(ErrorCode::kBadFile, "{} has the unknown key {}; the nearest is {}", where(), quote(item.key()),
         nearest(item.key(), known, 1));
  }
  for (const std::string_view key : words_of(required)) {
    if (!is_written(key)) fail(ErrorCode::kBadFile, "{} is missing", where(key));
  }
}

Entry Entry::child(std::string_view key) const { return {written(key), file_, path_of(key), *variables_}; }

std::vector<Entry> Entry::entries_of(const Json& array, const std::string& path) const {
  std::vector<Entry> entries;
  for (const Json& item : array)
    entries.emplace_back(item, file_, fmt::format("{}[{}]", path, entries.size()), *variables_);
  return entries;
}

std::vector<Entry> Entry::list(std::string_view key) const {
  if (is_written(key) && !written(key).is_array()) reject(key, "a list of blocks");
  return entries_of(written(key), path_of(key));
}

std::vector<std::vector<Entry>> Entry::lists(std::string_view key) const {
  const Json& outer = written(key);
  if (outer.is_null()) return {};
  const auto is_list = [](const Json& item) { return item.is_array(); };
  if (!is_list(outer) || outer.empty() || !std::all_of(outer.begin(), outer.end(), is_list))
    reject(key, "a list of one or more lists of blocks");
  std::vector<std::vector<Entry>> inner;
  for (const Json& item : outer)
    inner.push_back(entries_of(item, fmt::format("{}[{}]", path_of(key), inner.size())));
  return inner;
}

std::string Entry::look_up(std::string_view key, const std::string& name) const {
  Variables& known = *variables_;
  if (name == "layer" && known.layer) return std::to_string(*known.layer);
  if (known.config.has(name)) return known.config.json(name);
  if (known.defaults == nullptr || !known.defaults->object_->contains(name)) {
    if (known.config.is_null(name)) return "null";
    const std::vector<std::string> keys = known.config.keys();
    fail(ErrorCode::kBadFile, "{} uses {}, which is in neither the config nor \"defaults\"{}{}", where(key),
         quote(name), keys.empty() ? "" : "; the config's nearest keys are ",
         nearest(name, {keys.begin(), keys.end()}, 3));
  }
  const auto [place, is_new] = known.settled.try_emplace(name);
  if (known.settled.size() > kMostDefaults)
    fail(ErrorCode::kUnsupported, "{}: more than {} defaults are in use", where(key), kMostDefaults);
  if (is_new) place->second = known.defaults->evaluate(name).dump();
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
  const std::string result = render(key, "{{ (" + written_text(key) + ") | tojson }}");
  if (!Json::accept(result)) reject(key, "one expression, with a finite value");
  return parse_json(result, where(key));
}

int64_t Entry::integer(std::string_view key, int64_t least, int64_t most,
                       std::optional<int64_t> fallback) const {
  const Json value = evaluate(key);
  if (value.is_null() && fallback) return *fallback;
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (number == std::floor(number) && number >= static_cast<double>(least) &&
      number <= static_cast<double>(most))
    return static_cast<int64_t>(number);
  reject(key, fmt::format("a whole number from {} to {}{}", least, most,
                          written(key).is_string() ? ", and it gives " + spell(value) : ""));
}

std::optional<int64_t> Entry::size_if_given(std::string_view key) const {
  return evaluate(key).is_null() ? std::nullopt : std::optional(size(key));
}

double Entry::number(std::string_view key, std::optional<double> fallback) const {
  const Json value = evaluate(key);
  if (value.is_null() && fallback) return *fallback;
  if (!value.is_number() || std::abs(value.get<double>()) >= 1e38) reject(key, "a number");
  return value.get<double>();
}

bool Entry::flag(std::string_view key, bool fallback) const {
  if (!is_written(key)) return fallback;
  const Json value = evaluate(key);
  if (!value.is_boolean()) reject(key, "true or false");
  return value.get<bool>();
}

std::string Entry::text(std::string_view key, std::optional<std::string_view> fallback) const {
  if (!is_written(key) && fallback) return std::string(*fallback);
  const std::string source = written_text(key);
  std::string text = source.find('{') == std::string::npos ? source : render(key, source);
  if (text.size() > kLongestText) reject(key, fmt::format("a text of at most {} bytes", kLongestText));
  return text;
}

std::vector<std::string> Entry::texts(std::string_view key) const {
  const Json& items = written(key);
  const auto is_string = [](const Json& item) { return item.is_string(); };
  if (items.is_null()) return {};
  if (!items.is_array() || !std::all_of(items.begin(), items.end(), is_string))
    reject(key, "a list of strings");
  return items.get<std::vector<std::string>>();
}

Config Entry::settings(std::string_view key, std::string_view known_keys) const {
  Json value = evaluate(key);
  if (value.is_null()) value = Json::object();
  if (!value.is_object()) reject(key, "an object");
  count_reading(value.dump().size());
  Entry(value, file_, path_of(key), *variables_).expect_keys("", known_keys);
  return {std::move(value), where(key)};
}

}  // namespace telquel::described
