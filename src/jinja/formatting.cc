#include "jinja/formatting.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "jinja/arithmetic.h"
#include "jinja/characters.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace telquel::jinja {
namespace {

constexpr int kLongestFraction = 400;

struct Spec {
  Text fill{" "};
  char align = 0;  // <, >, ^, or = to pad between the sign and the digits
  char sign = 0;
  char grouping = 0;
  int width = 0;
  int precision = -1;
  char type = 0;
};

// Each take_ function consumes what it reads from the start of `rest`.
char take_one_of(std::string_view& rest, std::string_view choices) {
  if (rest.empty() || choices.find(rest[0]) == kNowhere) return 0;
  return std::exchange(rest, rest.substr(1))[0];
}

int take_number(std::string_view& rest) {
  const size_t length = std::min(rest.find_first_not_of("0123456789"), rest.size());
  int number = 0;
  if (length > 0 && std::from_chars(&rest.front(), &rest.front() + length, number).ec != std::errc()) {
    refuse("a number in a format is too large");
  }
  rest.remove_prefix(length);
  return number;
}

std::string_view take_until(std::string_view& rest, std::string_view stops) {
  const size_t length = std::min(rest.find_first_of(stops), rest.size());
  return std::exchange(rest, rest.substr(length)).substr(0, length);
}

std::string unsigned_digits(const Value& value, const Spec& spec) {
  if (spec.type == 0 && spec.precision >= 0) unsupported("a precision without a type in a format");
  if (spec.type == 0 && value.is(Type::kFloat)) return float_repr(std::abs(value.number()));
  if (spec.type == 0 || std::string_view("dxXob").find(spec.type) != kNowhere) {
    if (spec.precision >= 0) unsupported("a precision for an integer in a format");
    const std::string digits =
        fmt::format(fmt::runtime(fmt::format("{{:{}}}", spec.type != 0 ? spec.type : 'd')), value.integer());
    return digits.substr(value.integer() < 0 ? 1 : 0);
  }
  if (spec.precision > kLongestFraction) unsupported(fmt::format("a precision of {}", spec.precision));
  const int precision = spec.precision < 0 ? 6 : spec.precision;
  const double size = std::abs(value.number());
  Sandbox::spend(precision);
  if (spec.type == '%') return fmt::format("{:.{}f}%", size * 100, precision);
  return fmt::format(fmt::runtime(fmt::format("{{:.{}{}}}", precision, spec.type)), size);
}

Text aligned(const Text& text, const Spec& spec, char usual) {
  const int64_t room = room_in(text, spec.width);
  const char align = spec.align != 0 ? spec.align : usual;
  const int64_t left = align == '<' ? 0 : align == '^' ? room / 2 : room;
  return pad(text, left, room - left, spec.fill);
}

Text format_number(const Value& value, Spec spec) {
  std::string digits = unsigned_digits(value, spec);
  if (spec.grouping != 0) {
    if (spec.align == '=' || (spec.type != 0 && spec.type != 'd' && spec.type != 'f'))
      unsupported("grouping in this format");
    for (size_t at = std::min(digits.find_first_not_of("0123456789"), digits.size()); at > 3; at -= 3) {
      digits.insert(at - 3, 1, spec.grouping);
    }
  }
  std::string sign;
  if (spec.sign == '+' || spec.sign == ' ') sign = spec.sign;
  if (std::signbit(value.number()) && !std::isnan(value.number())) sign = '-';
  if (spec.align != '=') return aligned(Text(sign + digits), spec, '>');
  spec.width -= static_cast<int>(sign.size());
  Text result(sign);
  result.append(aligned(Text(digits), spec, '>'));
  return result;
}

Text format_string(const Text& text, const Spec& spec, char usual) {
  return aligned(spec.precision < 0 ? text : text.part(0, offset_of(text.view(), spec.precision)), spec,
                 usual);
}

Text repr(const Value& value) {
  Text text;
  append_repr(text, value);
  return text;
}

Text format_percent_field(std::string_view& rest, const Value& value) {
  Spec spec;
  bool zeros = false;
  while (const char flag = take_one_of(rest, "-0+ ")) {
    if (flag == '-') spec.align = '<';
    if (flag == '0') zeros = true;
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
  }
  spec.width = take_number(rest);
  if (take_one_of(rest, ".") != 0) spec.precision = take_number(rest);
  spec.type = take_one_of(rest, "srdixXoeEfFgG");
  if (spec.type == 0) unsupported(fmt::format("the % conversion at {}", quote(rest)));
  if (spec.type == 's') return format_string(str(value).text(), spec, '>');
  if (spec.type == 'r') return format_string(repr(value), spec, '>');
  if (zeros && spec.align == 0) {
    spec.fill = Text("0");
    spec.align = '=';
  }
  if (spec.type == 'i') spec.type = 'd';
  return format_number(
      spec.type == 'd' && value.is(Type::kFloat) ? truncate_to_integer(value.number()) : value, spec);
}

Text format_brace_field(std::string_view rest, const Value& value, Origin origin) {
  if (rest.empty()) return str(value).text();
  Spec spec;
  std::string_view after_fill = rest.substr(character_at(rest, 0).end);
  const bool has_fill = (spec.align = take_one_of(after_fill, "<>^=")) != 0;
  if (has_fill) {
    spec.fill = Text(rest.substr(0, character_at(rest, 0).end), origin);
    rest = after_fill;
  } else {
    spec.align = take_one_of(rest, "<>^=");
  }
  spec.sign = take_one_of(rest, "+- ");
  if (take_one_of(rest, "0") != 0) {
    if (!has_fill) spec.fill = Text("0");
    if (spec.align == 0 && value.is_number()) spec.align = '=';
  }
  spec.width = take_number(rest);
  spec.grouping = take_one_of(rest, ",_");
  if (take_one_of(rest, ".") != 0) spec.precision = take_number(rest);
  spec.type = take_one_of(rest, value.is(Type::kString) ? "s" : "dxXobeEfFgG%");
  if (!rest.empty()) unsupported(fmt::format("the format {} for {}", quote(rest), value.type_name()));
  return value.is(Type::kString) ? format_string(value.text(), spec, '<') : format_number(value, spec);
}

const Value& positional(const Items& values, size_t index) {
  if (index >= values.size()) refuse("the format needs more values than it is given");
  return values[index];
}

const Value& named(const Dict& values, std::string_view name) {
  const Value* value = values.find(name);
  if (value == nullptr) refuse("the format needs a value named {}", quote(name));
  return *value;
}

// Expands a format string, in which each of the characters in `marks` starts a field. A doubled mark is a
// literal one. After a single mark, `field` consumes the rest of the field and returns its text.
template <class Field>
Text expand(const Text& pattern, std::string_view marks, const Field& field) {
  Sandbox::spend(pattern.size());
  Text out;
  for (std::string_view rest = pattern.view(); !rest.empty();) {
    const size_t begin = pattern.size() - rest.size();
    const size_t end = begin + take_until(rest, marks).size();
    out.append(pattern, begin, end);
    const char mark = take_one_of(rest, marks);
    if (mark == 0) break;
    out.append(take_one_of(rest, {&mark, 1}) != 0 ? pattern.part(end, end + 1)
                                                  : field(mark, rest, pattern.origin_at(end)));
  }
  return out;
}

}  // namespace

Text format_with_percent(const Text& pattern, const Value& values) {
  const Items items = values.is(Type::kTuple) ? values.items() : Items{values};
  size_t used = 0;
  Text out = expand(pattern, "%", [&](char, std::string_view& rest, Origin) {
    if (take_one_of(rest, "(") == 0) return format_percent_field(rest, positional(items, used++));
    const Value& value = named(values.dict(), take_until(rest, ")"));
    take_one_of(rest, ")");
    return format_percent_field(rest, value);
  });
  const bool subscriptable = values.is(Type::kDict) || values.is(Type::kList) || values.is(Type::kUndefined);
  if (used < items.size() && !subscriptable) refuse("the format is given more values than it needs");
  return out;
}

Text format_with_braces(const Text& pattern, const Arguments& arguments) {
  size_t used = 0;
  return expand(pattern, "{}", [&](char mark, std::string_view& rest, Origin origin) {
    std::string_view field = take_until(rest, "}");
    if (mark == '}' || take_one_of(rest, "}") == 0) refuse("a format has an unmatched brace");
    const std::string_view name = take_until(field, "!:");
    if (name.find_first_of(".[") != kNowhere) unsupported(fmt::format("the format field {}", quote(name)));
    std::string_view letters = name;
    const size_t index = name.empty() ? used++ : take_number(letters);
    Value value = letters.empty() ? positional(arguments.positional, index) : named(arguments.named, name);
    if (take_one_of(field, "!") != 0) {
      const char conversion = take_one_of(field, "rs");
      if (conversion == 0) unsupported(fmt::format("the format conversion {}", quote(field)));
      value = conversion == 'r' ? repr(value) : str(value);
    }
    take_one_of(field, ":");
    return format_brace_field(field, value, origin);
  });
}

}  // namespace telquel::jinja
