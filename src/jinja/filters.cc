#include "jinja/filters.h"

#include <charconv>
#include <cmath>

#include "jinja/access.h"
#include "jinja/arithmetic.h"
#include "jinja/characters.h"
#include "jinja/json.h"
#include "jinja/methods.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace telquel::jinja {
namespace {

Value as_safe_as(const Value& original, Text text) {
  return original.is_markup() ? Value::markup(std::move(text)) : Value(std::move(text));
}

Value or_default(const Value& value, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.bind({{"default_value", Text()}, {"boolean", Value()}});
  return value.is(Type::kUndefined) || (if_false.truthy() && !value.truthy()) ? fallback : value;
}

Value attribute(const Value& value, const Arguments& arguments) {
  const Value name = arguments.only("name");
  if (!value.is(Type::kDict)) return get_attribute(value, name.view());
  return bound_method(value, name.view()).value_or(missing("dict", name.view()));
}

Value string(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  return str(value);
}

Value safe(const Value& value, const Arguments& arguments) {
  return Value::markup(string(value, arguments).text());
}

Value force_escape(const Value& value, const Arguments& arguments) {
  return Value::markup(escape_html(string(value, arguments).text()));
}

Value escape(const Value& value, const Arguments& arguments) {
  return value.is_markup() ? value : force_escape(value, arguments);
}

template <Casing To>
Value case_filter(const Value& value, const Arguments& arguments) {
  Text text = change_case(string(value, arguments).text(), To);
  return To == Casing::kTitleWords ? Value(std::move(text)) : as_safe_as(value, std::move(text));
}

Value trim(const Value& value, const Arguments& arguments) {
  return as_safe_as(value, strip(str(value).text(), arguments.bind({{"chars", Value()}})[0], Side::kBoth));
}

Value centered(const Value& value, const Arguments& arguments) {
  const auto [width] = arguments.bind({{"width", int64_t{80}}});
  return as_safe_as(value, center(str(value).text(), width.integer(), Text(" ")));
}

Value replace_filter(const Value& value, const Arguments& arguments) {
  const auto [old, replacement, limit] = arguments.bind({{"old"}, {"new"}, {"count", Value()}});
  return replace(str(value).text(), str(old).view(), str(replacement).text(),
                 limit.is(Type::kNone) ? -1 : limit.integer());
}

Value format_filter(const Value& value, const Arguments& arguments) {
  if (arguments.named.size() == 0) return modulo(str(value), Value(arguments.positional, Type::kTuple));
  if (!arguments.positional.empty()) refuse("format takes positional or named arguments, not both");
  return modulo(str(value), arguments.named);
}

Text indentation(const Value& width) {
  return width.is(Type::kString) ? width.text() : repeat(Text(" "), width.integer());
}

Value indent(const Value& value, const Arguments& arguments) {
  const auto [width, first, blank] =
      arguments.bind({{"width", int64_t{4}}, {"first", Value()}, {"blank", Value()}});
  const Text prefix = indentation(width);
  Text text = value.text();
  text.append("\n");
  const Items lines = split_lines(text, false);
  Text result;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) result.append("\n");
    if (is_first ? first.truthy() : blank.truthy() || line.truthy()) result.append(prefix);
    result.append(line.text());
  }
  return as_safe_as(value, std::move(result));
}

Value truncate(const Value& value, const Arguments& arguments) {
  const auto [limit, cut_words, end, leeway] = arguments.bind(
      {{"length", int64_t{255}}, {"killwords", Value()}, {"end", Text("...")}, {"leeway", Value()}});
  if (limit.integer() < length(end)) refuse("truncate's length is shorter than its end");
  if (length(value) - limit.integer() <= (leeway.is(Type::kNone) ? 5 : leeway.integer())) return value;
  Value kept = get_slice(value, {}, limit.integer() - length(end), {});
  if (!cut_words.truthy()) kept = split(kept.text(), Text(" "), 1, Side::kRight)[0];
  return add(kept, end);
}

Value word_count(const Value& value, const Arguments& arguments) {
  int64_t count = 0;
  bool in_word = false;
  for_each_character(string(value, arguments).view(), [&](const Character& c) {
    const bool was_in_word = std::exchange(in_word, is_letter(c.code) || is_numeral(c.code) || c.code == '_');
    if (in_word && !was_in_word) ++count;
  });
  return count;
}

Value json(const Value& value, const Arguments& arguments) {
  const auto [ensure_ascii, width, separators, sort_keys] = arguments.bind(
      {{"ensure_ascii", Value()}, {"indent", Value()}, {"separators", Value()}, {"sort_keys", Value()}});
  JsonStyle style{
      .ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy(), .indent = std::nullopt};
  if (!width.is(Type::kNone)) {
    style.indent = indentation(width);
    style.item_separator = Text(",");
  }
  if (!separators.is(Type::kNone)) {
    const Items pair = iterate(separators);
    if (pair.size() != 2) refuse("tojson takes two separators");
    style.item_separator = pair[0].text();
    style.key_separator = pair[1].text();
  }
  return to_json(value, style);
}

template <class Number, class... Base>
std::optional<Number> parse_as_python(const Text& text, Base... base) {
  std::string digits(replace(strip(text, {}, Side::kBoth), "_", Text(), -1).view());
  if (digits.starts_with('+')) digits.erase(0, 1);
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  if (end != digits.data() + digits.size() || error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) unsupported(fmt::format("a number as large or as small as {}", quote(digits)));
  return number;
}

std::optional<double> as_float(const Value& value) {
  value.require_defined();
  if (value.is(Type::kBigInt)) return parse_as_python<double>(Text(value.digits()));
  if (value.is(Type::kString)) return parse_as_python<double>(value.text());
  return value.is_number() ? std::optional(value.number()) : std::nullopt;
}

Value to_float(const Value& value, const Arguments& arguments) {
  const auto [fallback] = arguments.bind({{"default", 0.0}});
  const auto number = as_float(value);
  return number ? Value(*number) : fallback;
}

Value to_int(const Value& value, const Arguments& arguments) {
  const auto [fallback, base] = arguments.bind({{"default", int64_t{0}}, {"base", int64_t{10}}});
  if (value.is_integral()) return value.integer();
  if (value.is(Type::kBigInt)) return value;
  if (value.is(Type::kString)) {
    if (base.integer() < 2 || base.integer() > 36) unsupported(fmt::format("the base {}", base.integer()));
    const std::string_view prefix = base.integer() == 16  ? "0x"
                                    : base.integer() == 8 ? "0o"
                                    : base.integer() == 2 ? "0b"
                                                          : "";
    const Text digits =
        value.text().part(value.view().starts_with(prefix) ? prefix.size() : 0, value.text().size());
    if (const auto number = parse_as_python<int64_t>(digits, static_cast<int>(base.integer())))
      return *number;
  }
  const auto number = as_float(value);
  return number && std::isfinite(*number) ? Value(truncate_to_integer(*number)) : fallback;
}

Value absolute(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  return std::signbit(value.number()) ? negate(value) : add(value, int64_t{0});
}

Value rounded(const Value& value, const Arguments& arguments) {
  constexpr int64_t kMostDigits = 300;
  const auto [precision, method] = arguments.bind({{"precision", int64_t{0}}, {"method", Text("common")}});
  const int64_t digits = precision.integer();
  if (digits < 0 || digits > kMostDigits) unsupported(fmt::format("rounding to {} digits", digits));
  if (method.view() == "common") {
    if (value.is_integral()) return value.integer();
    return *parse_as_python<double>(Text(fmt::format("{:.{}f}", value.number(), digits)));
  }
  if (method.view() != "ceil" && method.view() != "floor") refuse("round's method is common, ceil or floor");
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const double scaled = value.number() * scale;
  return static_cast<double>(
             truncate_to_integer(method.view() == "ceil" ? std::ceil(scaled) : std::floor(scaled))) /
         scale;
}

Builtin find_filter(std::string_view name) {
  static const Builtins filters = {
      {"abs", absolute},
      {"attr", attribute},
      {"capitalize", case_filter<Casing::kCapitalize>},
      {"center", centered},
      {"d", or_default},
      {"default", or_default},
      {"e", escape},
      {"escape", escape},
      {"float", to_float},
      {"forceescape", force_escape},
      {"format", format_filter},
      {"indent", indent},
      {"int", to_int},
      {"lower", case_filter<Casing::kLower>},
      {"replace", replace_filter},
      {"round", rounded},
      {"safe", safe},
      {"string", string},
      {"title", case_filter<Casing::kTitleWords>},
      {"tojson", json},
      {"trim", trim},
      {"truncate", truncate},
      {"upper", case_filter<Casing::kUpper>},
      {"wordcount", word_count},
  };
  for (const Builtins* table : {&filters, &sequence_filters()}) {
    if (const auto found = table->find(name); found != table->end()) return found->second;
  }
  return nullptr;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  const Sandbox::Level level;  // a filter can recurse, as in map('map', 'map', ...)
  const Builtin filter = find_filter(name);
  if (filter == nullptr) unsupported(fmt::format("the filter {}", quote(name)));
  return filter(value, arguments);
}

bool is_filter(std::string_view name) { return find_filter(name) != nullptr; }

}  // namespace telquel::jinja
