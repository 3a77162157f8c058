#include "jinja/access.h"

#include <algorithm>

#include "jinja/characters.h"
#include "jinja/methods.h"
#include "jinja/strings.h"

namespace telquel::jinja {
namespace {

std::optional<Value> at_index(const Value& value, int64_t index) {
  if (value.is_indexable()) {
    const int64_t size = std::ssize(value.items());
    if (index < -size || index >= size) return std::nullopt;
    return value.items()[index < 0 ? index + size : index];
  }
  if (!value.is(Type::kString)) return std::nullopt;
  const size_t begin = offset_of(value.view(), index);
  if (begin == value.text().size() || (index < 0 && begin == 0 && index < -length(value)))
    return std::nullopt;
  return value.text().part(begin, character_at(value.view(), begin).end);
}

Items slice_items(const Items& items, const Value& start, const Value& stop, int64_t step) {
  const int64_t size = std::ssize(items);
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto bound = [&](const Value& index, int64_t fallback) {
    if (index.is(Type::kNone)) return fallback;
    return std::clamp(index.integer() + (index.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t end = bound(stop, step > 0 ? highest : lowest);
  step = std::clamp(step, -size - 1, size + 1);
  Items result;
  for (int64_t at = bound(start, step > 0 ? lowest : highest); step > 0 ? at < end : at > end; at += step) {
    result.push_back(items[at]);
  }
  return result;
}

}  // namespace

Value get_attribute(const Value& value, std::string_view name) {
  value.require_defined();
  if (value.is(Type::kObject)) return value.object().attribute(name);
  if (const auto method = bound_method(value, name)) return *method;
  const Value* item = value.is(Type::kDict) ? value.dict().find(name) : nullptr;
  return item != nullptr ? *item : missing(value.type_name(), name);
}

Value get_item(const Value& value, const Value& key) {
  value.require_defined();
  if (value.is(Type::kDict) && !key.is(Type::kList) && !key.is(Type::kDict)) {
    if (const Value* item = value.dict().find(key)) return *item;
  }
  if (key.is(Type::kString)) return get_attribute(value, key.view());
  if (!key.is_integral()) return missing(value.type_name(), key.type_name());
  const auto item = at_index(value, key.integer());
  return item ? *item
              : Value::undefined(fmt::format("this {} has no item {}", value.type_name(), key.integer()));
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (value.is_markup()) unsupported("slicing a string marked as safe");
  const int64_t stride = step.is(Type::kNone) ? 1 : step.integer();
  if (stride == 0) refuse("the step of a slice cannot be zero");
  if (value.is_indexable()) return {slice_items(value.items(), start, stop, stride), value.type()};
  if (!value.is(Type::kString)) value.refuse_as("a string or a list to slice");
  if (stride != 1) return join(slice_items(iterate(value), start, stop, stride), Text());
  return value.text().part(
      start.is(Type::kNone) ? 0 : offset_of(value.view(), start.integer()),
      stop.is(Type::kNone) ? value.text().size() : offset_of(value.view(), stop.integer()));
}

int64_t length(const Value& value) {
  if (value.is(Type::kUndefined)) return 0;
  if (value.is(Type::kString)) return count_characters(value.view());
  if (value.is(Type::kDict)) return std::ssize(value.dict());
  if (!value.has_items() || value.is(Type::kGenerator)) value.refuse_as("a value that has a length");
  return std::ssize(value.items());
}

bool is_iterable(const Value& value) {
  return value.has_items() || value.is(Type::kString) || value.is(Type::kDict) || value.is(Type::kUndefined);
}

Items iterate(const Value& value) {
  if (!is_iterable(value)) value.refuse_as("something to iterate over");
  Items items;
  if (value.is(Type::kGenerator)) {
    items = value.take_from_generator(value.items().size());
  } else if (value.has_items()) {
    items = value.items();
  } else if (value.is(Type::kDict)) {
    for (const Dict::Entry& entry : value.dict()) items.push_back(entry.first);
  } else if (value.is(Type::kString)) {
    for_each_character(value.view(),
                       [&](const Character& c) { items.emplace_back(value.text().part(c.begin, c.end)); });
  }
  Sandbox::spend(items.size() / 4);
  return items;
}

Items entries(const Dict& dict) {
  Items pairs;
  for (const auto& [key, value] : dict) pairs.push_back(make_pair(key, value));
  return pairs;
}

}  // namespace telquel::jinja
