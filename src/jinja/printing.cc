#include "jinja/printing.h"

#include <cmath>

#include "jinja/characters.h"
#include "jinja/strings.h"

namespace telquel::jinja {
namespace {

std::string escape_sequence(char32_t code) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (is_printable(code)) return {'\\', static_cast<char>(code)};
  const auto number = static_cast<uint32_t>(code);
  if (code <= 0xFF) return fmt::format("\\x{:02x}", number);
  return code <= 0xFFFF ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

void append_quoted(Text& out, const Text& text) {
  const std::string_view bytes = text.view();
  const std::string_view mark = find(bytes, "'") != kNowhere && find(bytes, "\"") == kNowhere ? "\"" : "'";
  out.append(mark);
  for_each_character(bytes, [&](const Character& c) {
    if (c.code == '\\' || bytes[c.begin] == mark[0] || !is_printable(c.code)) {
      out.append(escape_sequence(c.code), text.origin_at(c.begin));
    } else {
      out.append(text, c.begin, c.end);
    }
  });
  out.append(mark);
}

void append_items(Text& out, const Items& items, std::string_view open, std::string_view close) {
  out.append(open);
  for (const Value& item : items) {
    if (&item != items.data()) out.append(", ");
    append_repr(out, item);
  }
  out.append(close);
}

void append_entries(Text& out, const Dict& dict) {
  out.append("{");
  std::string_view separator;
  for (const auto& [key, value] : dict) {
    out.append(std::exchange(separator, ", "));
    append_repr(out, key);
    out.append(": ");
    append_repr(out, value);
  }
  out.append("}");
}

}  // namespace

Value str(const Value& value) {
  if (value.is(Type::kString)) return value;
  Text text;
  append_str(text, value);
  return text;
}

void append_str(Text& out, const Value& value) {
  if (value.is(Type::kString)) {
    out.append(value.text());
  } else if (!value.is(Type::kUndefined)) {
    append_repr(out, value);
  }
}

void append_repr(Text& out, const Value& value) {
  Sandbox::spend(2);
  if (value.is_markup()) unsupported("the repr of a string marked as safe");
  switch (value.type()) {
    case Type::kUndefined:
      return out.append("Undefined");
    case Type::kNone:
      return out.append("None");
    case Type::kBool:
      return out.append(value.truthy() ? "True" : "False");
    case Type::kInt:
      return out.append(std::to_string(value.integer()));
    case Type::kBigInt:
      return out.append(value.digits());
    case Type::kFloat:
      return out.append(float_repr(value.number()));
    case Type::kString:
      return append_quoted(out, value.text());
    case Type::kList:
      return append_items(out, value.items(), "[", "]");
    case Type::kTuple:
      return append_items(out, value.items(), "(", value.items().size() == 1 ? ",)" : ")");
    case Type::kDict:
      return append_entries(out, value.dict());
    default:
      unsupported(fmt::format("printing a {}", value.type_name()));
  }
}

std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  // fmt prints the same shortest digits as Python, and switches to an exponent at the same magnitudes.
  const std::string digits = fmt::format("{}", number);
  return digits.find_first_of(".ei") == std::string::npos ? digits + ".0" : digits;
}

}  // namespace telquel::jinja
