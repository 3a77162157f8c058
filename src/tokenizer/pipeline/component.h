#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json.h"
#include "telquel/types.h"
#include "tokenizer/regex/pattern.h"

namespace telquel {

// A checked view of a value in a tokenizer's JSON, whose errors name the file and the key. A missing key
// reads as null. The document must outlive the view.
class Component {
 public:
  Component(const Json& document, std::string file);

  explicit operator bool() const;  // true unless the value is null
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;

  Component operator[](std::string_view key) const;
  std::vector<Component> items() const;   // of a list; none for null
  std::vector<std::string> keys() const;  // of an object; none for null

  std::string text() const;
  std::string text_or(std::string_view fallback) const;
  std::string character() const;
  bool flag_or(bool fallback) const;
  std::optional<bool> optional_flag() const;
  TokenId index() const;    // a whole number that is not negative
  Pattern pattern() const;  // {"String": ...} or {"Regex": ...}

  std::string type() const { return (*this)["type"].text(); }

  // Flattens a pipeline stage into its steps. A Sequence gives its members under `key`, recursively, null
  // gives none, and any other component gives itself.
  std::vector<Component> steps(std::string_view key) const;

  [[noreturn]] void fail_expecting(std::string_view what) const;
  [[noreturn]] void fail_unsupported(std::string_view what) const;
  [[noreturn]] void fail_unsupported_type() const;

 private:
  Component child(const Json& value, std::string_view step) const;
  std::string place() const;

  const Json* value_;
  std::string file_;
  std::string path_;
};

}  // namespace telquel
