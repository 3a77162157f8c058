#include "engine/constraint/schema.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "base/utf8.h"
#include "engine/constraint/numbers.h"

namespace telquel::constraint {
namespace {

using Kind = JsonValue::Kind;

bool find_path(const JsonValue& from, const JsonValue& place, std::string& path) {
  if (&from == &place) return true;
  for (size_t i = 0; i < from.items.size(); ++i) {
    if (!find_path(from.items[i], place, path)) continue;
    path.insert(0, "/" + (from.kind == Kind::kObject ? from.keys[i] : std::to_string(i)));
    return true;
  }
  return false;
}

void remove_repeats(std::vector<std::string>& keys) {
  std::set<std::string> seen;
  std::vector<std::string> kept;
  for (std::string& key : keys) {
    if (seen.insert(key).second) kept.push_back(std::move(key));
  }
  keys = std::move(kept);
}

void canonicalize(JsonValue& value) {
  if (value.kind == Kind::kNumber) value.text = Decimal::parse(value.text).text();
  for (JsonValue& item : value.items) canonicalize(item);
}

}  // namespace

std::string canonical_text(const JsonValue& value) {
  JsonValue copy = value;
  canonicalize(copy);
  return copy.dump();
}

void Schema::refuse(const JsonValue& place, std::string_view complaint, ErrorCode code) const {
  constexpr size_t kLongestPath = 200;
  std::string path;
  find_path(root_, place, path);
  if (path.size() > kLongestPath) path = "/..." + path.substr(path.size() - kLongestPath);
  fail(code, "{}{}{} {}", origin_, path.empty() ? "" : ": #", escape_controls(path), complaint);
}

const JsonValue* Schema::find(const JsonValue& schema, std::string_view keyword) const {
  budget_.spend(1 + schema.keys.size() / 8);
  const size_t index = std::ranges::find(schema.keys, keyword) - schema.keys.begin();
  if (index == schema.keys.size() || (schema.items[index].is_null() && keyword != "const")) return nullptr;
  return &schema.items[index];
}

std::vector<const JsonValue*> Schema::all(const Conjunction& value, std::string_view keyword) const {
  std::vector<const JsonValue*> found;
  for (const JsonValue* part : value.parts) {
    if (const JsonValue* given = find(*part, keyword)) found.push_back(given);
  }
  return found;
}

Conjunction Schema::with(Conjunction value, const JsonValue& schema) const {
  for (std::vector pending = {&schema}; !pending.empty();) {
    const JsonValue& part = *pending.back();
    pending.pop_back();
    budget_.spend(4 + value.parts.size() / 8);
    const JsonValue* negated = find(part, "not");
    value.impossible =
        value.impossible || part.text == "false" || (negated != nullptr && negated->text != "false");
    if (part.keys.empty() || std::ranges::count(value.parts, &part) > 0) continue;
    value.parts.push_back(&part);
    for (const char* keyword : {"anyOf", "oneOf"}) {
      if (const JsonValue* choice = find(part, keyword)) value.choices.push_back(choice);
    }
    if (const JsonValue* others = find(part, "allOf")) {
      for (size_t i = others->items.size(); i-- > 0;) pending.push_back(&others->items[i]);
    }
    if (const auto target = targets_.find(&part); target != targets_.end()) pending.push_back(target->second);
  }
  return value;
}

std::vector<Conjunction> Schema::branches(Conjunction value) const {
  const JsonValue& choice = *value.choices.back();
  value.choices.pop_back();
  std::vector<Conjunction> result;
  for (const JsonValue& branch : choice.items) {
    budget_.spend(8 + value.parts.size() + value.choices.size());
    result.push_back(with(value, branch));
  }
  return result;
}

bool Schema::is_one_of(const JsonValue& choice) const { return choices_.at(&choice); }

JsonTypes Schema::types(const Conjunction& value) const {
  JsonTypes common = value.impossible ? 0 : kAnyType;
  for (const JsonValue* part : value.parts) {
    const JsonValue* type = find(*part, "type");
    if (type == nullptr) continue;
    JsonTypes own = types_named(type->text) | ((*part)["nullable"].text == "true" ? kNull : 0);
    budget_.spend(type->items.size());
    for (const JsonValue& name : type->items) own |= types_named(name.text);
    common &= own;
  }
  return common;
}

JsonTypes Schema::restricted_types(const Conjunction& value) const {
  JsonTypes types = 0;
  for (const JsonValue* part : value.parts) {
    budget_.spend(2 * part->keys.size());
    for (const std::string& keyword : part->keys) types |= type_restricted_by(keyword);
  }
  return types;
}

JsonTypes Schema::meant_types(const Conjunction& value) const {
  const JsonTypes hinted = all(value, "type").empty() ? restricted_types(value) : 0;
  return types(value) & (hinted != 0 ? hinted : kAnyType);
}

std::optional<std::vector<const JsonValue*>> Schema::constants(const Conjunction& value) const {
  std::vector<std::span<const JsonValue>> lists;
  for (const JsonValue* one : all(value, "const")) lists.emplace_back(one, 1);
  for (const JsonValue* several : all(value, "enum")) lists.emplace_back(several->items);
  if (lists.empty()) return std::nullopt;
  std::map<std::string, size_t> counts;  // the lists so far that hold each
  std::vector<const JsonValue*> common;
  const JsonTypes allowed = types(value);
  for (size_t i = 0; i < lists.size(); ++i) {
    for (const JsonValue& constant : lists[i]) {
      const std::string text = canonical_text(constant);
      budget_.spend(16 + text.size());
      size_t& count = counts[text];
      if (count != i) continue;
      ++count;
      if (count == lists.size() && (type_of(constant) & allowed) != 0) common.push_back(&constant);
    }
  }
  return common;
}

std::vector<std::string> Schema::required_keys(const Conjunction& object) const {
  std::vector<std::string> keys;
  for (const JsonValue* list : all(object, "required")) {
    for (const JsonValue& key : list->items) keys.push_back(key.text);
  }
  for (const std::string& key : keys) budget_.spend(8 + key.size() / 8);
  return keys;
}

// OpenAPI's discriminator, which pydantic writes too, must be there even if it has a default.
std::vector<std::string> Schema::certain_keys(const Conjunction& object) const {
  std::vector<std::string> keys = required_keys(object);
  for (const JsonValue* discriminator : all(object, "discriminator")) {
    const JsonValue* key = find(*discriminator, "propertyName");
    const auto is_named = [&](const JsonValue* properties) {
      return find(*properties, key->text) != nullptr;
    };
    if (key != nullptr && std::ranges::any_of(all(object, "properties"), is_named)) keys.push_back(key->text);
  }
  return keys;
}

std::vector<std::string> Schema::named_keys(const Conjunction& object) const {
  std::vector<std::string> keys;
  for (const JsonValue* properties : all(object, "properties"))
    keys.insert(keys.end(), properties->keys.begin(), properties->keys.end());
  for (const std::string& key : keys) budget_.spend(8 + key.size() / 8);
  for (std::string& key : required_keys(object)) keys.push_back(std::move(key));
  remove_repeats(keys);
  return keys;
}

namespace {

template <class Matches>
Conjunction find_member(const Schema& schema, const Conjunction& object, std::optional<std::string_view> key,
                        const Matches& matches) {
  Conjunction member;
  for (const JsonValue* part : object.parts) {
    std::vector<const JsonValue*> found;
    if (const JsonValue* properties = schema.find(*part, "properties"); properties != nullptr && key) {
      if (const JsonValue* own = schema.find(*properties, *key)) found.push_back(own);
    }
    if (const JsonValue* patterns = schema.find(*part, "patternProperties")) {
      for (size_t i = 0; i < patterns->keys.size(); ++i) {
        if (matches(patterns->keys[i])) found.push_back(&patterns->items[i]);
      }
    }
    if (const JsonValue* other = schema.find(*part, "additionalProperties");
        other != nullptr && found.empty())
      found.push_back(other);
    for (const JsonValue* each : found) member = schema.with(std::move(member), *each);
  }
  return member;
}

}  // namespace

Conjunction Schema::member(const Conjunction& object, std::string_view key) const {
  return find_member(*this, object, key, [&](const std::string& text) {
    budget_.spend(4 + key.size());
    return pattern(text).accepts(key);
  });
}

Conjunction Schema::unnamed_member(const Conjunction& object, const std::string* pattern) const {
  return find_member(*this, object, std::nullopt,
                     [&](const std::string& text) { return pattern != nullptr && text == *pattern; });
}

}  // namespace telquel::constraint
