#include "tokenizer/pipeline/component.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace telquel {

Component::Component(const Json& document, std::string file) : value_(&document), file_(std::move(file)) {}

Component::operator bool() const { return !value_->is_null(); }

bool Component::is_text() const { return value_->is_string(); }

bool Component::is_list() const { return value_->is_array(); }

bool Component::is_object() const { return value_->is_object(); }

Component Component::child(const Json& value, std::string_view step) const {
  Component result(value, file_);
  result.path_ = path_ + escape_controls(step);
  return result;
}

Component Component::operator[](std::string_view key) const {
  static const Json null;
  if (*this && !value_->is_object()) fail_expecting("an object");
  const auto found = value_->find(key);
  return child(found == value_->end() ? null : *found, fmt::format("{}{}", path_.empty() ? "" : ".", key));
}

std::vector<Component> Component::items() const {
  if (*this && !is_list()) fail_expecting("a list");
  std::vector<Component> result;
  for (const Json& item : *value_) result.push_back(child(item, fmt::format("[{}]", result.size())));
  return result;
}

std::vector<std::string> Component::keys() const {
  if (*this && !value_->is_object()) fail_expecting("an object");
  std::vector<std::string> result;
  for (const auto& item : value_->items()) result.push_back(item.key());
  return result;
}

std::string Component::text() const {
  if (!is_text()) fail_expecting("a string");
  return value_->get<std::string>();
}

std::string Component::text_or(std::string_view fallback) const {
  return *this ? text() : std::string(fallback);
}

std::string Component::character() const {
  std::string result = text();
  if (result.empty() || first_utf8_char(result).length != result.size()) fail_expecting("one character");
  return result;
}

bool Component::flag_or(bool fallback) const {
  if (*this && !value_->is_boolean()) fail_expecting("true or false");
  return *this ? value_->get<bool>() : fallback;
}

std::optional<bool> Component::optional_flag() const {
  return *this ? std::optional(flag_or(false)) : std::nullopt;
}

TokenId Component::index() const {
  constexpr auto kLargest = static_cast<uint64_t>(std::numeric_limits<TokenId>::max());
  if (!value_->is_number_unsigned() || value_->get<uint64_t>() > kLargest) {
    fail_expecting(fmt::format("a whole number from 0 to {}", kLargest));
  }
  return value_->get<TokenId>();
}

Pattern Component::pattern() const {
  if (const Component literal = (*this)["String"]) return Pattern::literal(literal.text());
  const std::string regex = (*this)["Regex"].text();
  try {
    return Pattern::regex(regex);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", place(), std::string_view(error.what()));
  }
}

std::vector<Component> Component::steps(std::string_view key) const {
  std::vector<Component> result;
  std::vector<Component> pending = {*this};
  while (!pending.empty()) {
    Component next = std::move(pending.back());
    pending.pop_back();
    if (!next) continue;
    if (next.type() == "Sequence") {
      if (!next[key]) next[key].fail_expecting("a list");
      const std::vector<Component> members = next[key].items();
      pending.insert(pending.end(), members.rbegin(), members.rend());
    } else {
      result.push_back(std::move(next));
    }
  }
  return result;
}

std::string Component::place() const { return path_.empty() ? file_ : fmt::format("{}: {}", file_, path_); }

void Component::fail_expecting(std::string_view what) const {
  fail(ErrorCode::kBadFile, "{} must be {}", place(), what);
}

void Component::fail_unsupported(std::string_view what) const {
  fail(ErrorCode::kUnsupported, "{}: {} is not supported", place(), what);
}

void Component::fail_unsupported_type() const { fail_unsupported("the type " + quote(type())); }

}  // namespace telquel
