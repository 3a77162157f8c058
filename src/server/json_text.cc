#include "server/json_text.h"

#include <fmt/core.h>

#include <cmath>

#include "base/utf8.h"

namespace telquel::server {

JsonText::JsonText(float value) : text_(std::isfinite(value) ? fmt::format("{}", value) : "-9999") {
  if (text_.find_first_of(".e") == std::string::npos) text_ += ".0";
}

// Some clients split a stream at every Unicode line break, so those are escaped too.
JsonText::JsonText(std::string_view value) : text_("\"") {
  while (!value.empty()) {
    const Utf8Char next = first_utf8_char(value);
    value.remove_prefix(next.length);
    if (next.code == '"' || next.code == '\\' || next.code == '\n') {
      text_ += {'\\', next.code == '\n' ? 'n' : static_cast<char>(next.code)};
    } else if (next.code < ' ' || next.code == 0x85 || next.code == 0x2028 || next.code == 0x2029) {
      text_ += fmt::format("\\u{:04x}", static_cast<uint32_t>(next.code));
    } else {
      append_utf8(text_, next.code);
    }
  }
  text_ += '"';
}

JsonText::JsonText(const JsonValue& value) : JsonText() {
  using Kind = JsonValue::Kind;
  if (value.kind == Kind::kString) {
    *this = value.text;
  } else if (value.kind == Kind::kArray) {
    *this = array_of(value.items);
  } else if (value.kind == Kind::kObject) {
    *this = object();
    for (size_t i = 0; i < value.keys.size(); ++i) set(value.keys[i], value.items[i]);
  } else if (!value.is_null()) {
    text_ = value.text;
  }
}

JsonText& JsonText::set(std::string_view key, const JsonText& value) {
  return insert(JsonText(key).text_ + ':' + value.text_);
}

JsonText& JsonText::push(const JsonText& item) { return insert(item.text_); }

JsonText& JsonText::insert(std::string_view entry) {
  const char closer = text_.back();
  text_.pop_back();
  text_.append(text_.size() > 1 ? "," : "").append(entry) += closer;
  return *this;
}

JsonText object(std::initializer_list<std::pair<std::string_view, JsonText>> members) {
  JsonText json;
  json.text_ = "{}";
  for (const auto& [key, value] : members) json.set(key, value);
  return json;
}

JsonText array(std::initializer_list<JsonText> items) {
  JsonText json;
  json.text_ = "[]";
  for (const JsonText& item : items) json.push(item);
  return json;
}

}  // namespace telquel::server
