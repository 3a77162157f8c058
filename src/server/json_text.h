#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/json/json_value.h"

namespace telquel::server {

// JSON on its way out, held as one line of text. Values convert to it, so that a document reads as it is
// sent: object({{"id", 7}, {"tags", array({"a", "b"})}}).
class JsonText {
 public:
  JsonText(std::nullptr_t = nullptr) : text_("null") {}
  JsonText(bool value) : text_(value ? "true" : "false") {}
  JsonText(std::integral auto value) : text_(std::to_string(value)) {}
  JsonText(float value);             // NaN and infinities become -9999, as OpenAI writes an impossible token
  JsonText(std::string_view value);  // invalid UTF-8 becomes U+FFFD
  JsonText(const std::string& value) : JsonText(std::string_view(value)) {}
  JsonText(const char* value) : JsonText(std::string_view(value)) {}
  JsonText(const JsonValue& value);
  template <class Value>
  JsonText(const std::optional<Value>& value) : JsonText(value ? JsonText(*value) : JsonText()) {}

  JsonText& set(std::string_view key, const JsonText& value);  // adds a key to an object
  JsonText& push(const JsonText& item);                        // appends to an array

  const std::string& text() const { return text_; }

 private:
  friend JsonText object(std::initializer_list<std::pair<std::string_view, JsonText>> members);
  friend JsonText array(std::initializer_list<JsonText> items);

  JsonText& insert(std::string_view entry);

  std::string text_;
};

JsonText object(std::initializer_list<std::pair<std::string_view, JsonText>> members = {});
JsonText array(std::initializer_list<JsonText> items = {});

template <class Range, class Convert>
JsonText array_of(const Range& items, const Convert& convert) {
  JsonText list = array();
  for (const auto& item : items) list.push(convert(item));
  return list;
}

template <class Range>
JsonText array_of(const Range& items) {
  return array_of(items, [](const auto& item) { return JsonText(item); });
}

}  // namespace telquel::server
