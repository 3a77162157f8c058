#include "base/json/json_value.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/json/json.h"

namespace telquel {
namespace {

using Kind = JsonValue::Kind;

class Builder final : public nlohmann::json_sax<Json> {
 public:
  JsonValue take() { return std::move(root_); }
  const std::string& complaint() const { return complaint_; }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add({Kind::kBoolean, value ? "true" : "false"}); }
  bool number_integer(int64_t value) override { return add({Kind::kNumber, std::to_string(value)}); }
  bool number_unsigned(uint64_t value) override { return add({Kind::kNumber, std::to_string(value)}); }
  bool string(std::string& value) override { return add({Kind::kString, std::move(value)}); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return open(Kind::kArray); }
  bool start_object(size_t /*size*/) override { return open(Kind::kObject); }
  bool end_array() override { return close(); }
  bool end_object() override { return close(); }

  // The parser also calls this for an integer that is too large for 64 bits.
  bool number_float(double value, const std::string& spelling) override {
    if (spelling.find_first_not_of("-0123456789") == std::string::npos) return add({Kind::kNumber, spelling});
    const std::string shortest = fmt::format("{}", value);
    return add(
        {Kind::kNumber, shortest.find_first_of(".e") == std::string::npos ? shortest + ".0" : shortest});
  }

  bool key(std::string& name) override {
    open_.back().key = std::move(name);
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    complaint_ = fmt::format("is not valid JSON: {}", reason.substr(0, reason.find("; last read")));
    return false;
  }

 private:
  struct Container {
    JsonValue value;
    std::string key;  // of the member being read
    std::map<std::string, size_t> places;
  };

  bool open(Kind kind) {
    open_.push_back({{kind}});
    if (std::ssize(open_) <= kDeepestJson) return true;
    complaint_ = fmt::format("is nested more than {} levels deep", kDeepestJson);
    return false;
  }

  bool close() {
    JsonValue value = std::move(open_.back().value);
    open_.pop_back();
    return add(std::move(value));
  }

  // As in Python, a repeated key keeps its first place and takes its last value.
  bool add(JsonValue value) {
    if (++values_ > kMostJsonValues) {
      complaint_ = fmt::format("has more than {} JSON values", kMostJsonValues);
      return false;
    }
    if (open_.empty()) {
      root_ = std::move(value);
      return true;
    }
    auto& [parent, name, places] = open_.back();
    size_t place = parent.items.size();
    if (parent.kind == Kind::kObject) place = places.try_emplace(name, place).first->second;
    if (place == parent.items.size()) {
      parent.items.emplace_back();
      if (parent.kind == Kind::kObject) parent.keys.push_back(name);
    }
    parent.items[place] = std::move(value);
    return true;
  }

  JsonValue root_;
  std::vector<Container> open_;
  int64_t values_ = 0;
  std::string complaint_;
};

void write_string(std::string_view text, std::string& json) {
  constexpr std::string_view kNamed = "\"\\\b\f\n\r\t";
  constexpr std::string_view kNames = "\"\\bfnrt";
  json += '"';
  for (const char c : text) {
    if (const size_t at = kNamed.find(c); at != std::string_view::npos) {
      json += {'\\', kNames[at]};
    } else if (static_cast<uint8_t>(c) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      json += c;
    }
  }
  json += '"';
}

void write_value(const JsonValue& value, std::string& json) {
  const bool is_object = value.kind == Kind::kObject;
  if (value.kind == Kind::kString) {
    write_string(value.text, json);
  } else if (is_object || value.kind == Kind::kArray) {
    json += is_object ? '{' : '[';
    for (size_t i = 0; i < value.items.size(); ++i) {
      if (i > 0) json += ", ";
      if (is_object) {
        write_string(value.keys[i], json);
        json += ": ";
      }
      write_value(value.items[i], json);
    }
    json += is_object ? '}' : ']';
  } else {
    json += value.is_null() ? "null" : value.text;
  }
}

}  // namespace

JsonValue JsonValue::parse(std::string_view json, std::string_view origin) {
  Builder builder;
  if (!Json::sax_parse(json, &builder))
    fail(ErrorCode::kInvalidArgument, "{} {}", origin, builder.complaint());
  return builder.take();
}

std::optional<JsonValue> JsonValue::try_parse(std::string_view json) {
  Builder builder;
  return Json::sax_parse(json, &builder) ? std::optional(builder.take()) : std::nullopt;
}

const JsonValue& JsonValue::operator[](std::string_view key) const {
  static const JsonValue kAbsent;
  const auto found = std::ranges::find(keys, key);
  return found != keys.end() ? items[found - keys.begin()] : kAbsent;
}

void JsonValue::set(std::string_view key, JsonValue value) {
  if (const auto found = std::ranges::find(keys, key); found != keys.end()) {
    items[found - keys.begin()] = std::move(value);
  } else {
    keys.emplace_back(key);
    items.push_back(std::move(value));
  }
}

std::string JsonValue::dump() const {
  std::string json;
  write_value(*this, json);
  return json;
}

}  // namespace telquel
