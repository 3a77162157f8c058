#include <fmt/core.h>

#include "base/json/json.h"
#include "base/utf8.h"

namespace telquel {
namespace {

bool needs_json_escape(char32_t code, Json::Style style) {
  if (code < ' ' || code == '"' || code == '\\') return true;
  if (style == Json::kCompact) return code == 0x85 || code == 0x2028 || code == 0x2029;
  return style == Json::kIndented && code >= 0x7F;
}

void write_json_string(std::string_view text, Json::Style style, std::string& out) {
  out += '"';
  while (!text.empty()) {
    // kPython copies bytes without decoding them, so a string may be written in pieces that split a
    // character.
    const auto byte = static_cast<uint8_t>(text[0]);
    const bool is_byte = byte < 0x80 || style == Json::kPython;
    const Utf8Char next = is_byte ? Utf8Char{Utf8Char::kValid, byte, 1} : first_utf8_char(text);
    if (needs_json_escape(next.code, style)) {
      out += json_escape(next.code);
    } else if (is_byte) {
      out += text[0];
    } else {
      append_utf8(out, next.code);
    }
    text.remove_prefix(next.length);
  }
  out += '"';
}

void write_json(const Json& value, Json::Style style, size_t depth, std::string& out) {
  if (value.is_string()) return write_json_string(value.text, style, out);
  if (!value.is_array() && !value.is_object()) {
    out += value.is_null() ? std::string_view("null") : value.text;
    return;
  }
  const auto break_line = [&](size_t level) {
    if (style == Json::kIndented) out.append("\n").append(2 * level, ' ');
  };
  out += value.is_object() ? '{' : '[';
  for (size_t i = 0; i < value.items.size(); ++i) {
    if (i > 0) out += style == Json::kPython ? ", " : ",";
    break_line(depth + 1);
    if (value.is_object()) {
      write_json_string(value.keys[i], style, out);
      out += style == Json::kCompact ? ":" : ": ";
    }
    write_json(value.items[i], style, depth + 1, out);
  }
  if (!value.items.empty()) break_line(depth);
  out += value.is_object() ? '}' : ']';
}

}  // namespace

std::string json_escape(char32_t code) {
  const size_t named = std::u32string_view(U"\"\\\b\f\n\r\t").find(code);
  if (named != std::u32string_view::npos) return {'\\', "\"\\bfnrt"[named]};
  if (code <= 0xFFFF) return fmt::format("\\u{:04x}", static_cast<uint32_t>(code));
  return json_escape(0xD800 + ((code - 0x10000) >> 10)) + json_escape(0xDC00 + (code & 0x3FF));
}

std::string Json::dump(Style style) const {
  std::string out;
  write_json(*this, style, 0, out);
  return out;
}

Json Json::written() const {
  Json json(dump(kCompact));
  json.kind = Kind::kWritten;
  return json;
}

void Json::append_written(const Json& item) {
  text.pop_back();
  if (text != "[") text += ',';
  write_json(item, kCompact, 0, text);
  text += ']';
}

}  // namespace telquel
