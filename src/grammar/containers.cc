#include "grammar/containers.h"

#include <algorithm>
#include <set>
#include <utility>

namespace telquel::constraint {
namespace {

std::vector<std::string> required_keys(const Schema& schema, const Conjunction& object) {
  std::vector<std::string> keys;
  for (const Json* list : schema.all(object, "required")) {
    for (const Json& key : list->items) keys.push_back(key.text);
  }
  for (const Breach& breach : object.breaches) {
    if (breach.keyword == "properties") keys.push_back(breach.key);
  }
  for (const std::string& key : keys) schema.budget().spend(8 + key.size() / 8);
  return keys;
}

// Returns `part` and the schemas in `value` that `part` applies to the same value through $ref, allOf, anyOf,
// oneOf and if. For unevaluatedProperties and unevaluatedItems, whatever those schemas evaluate counts as
// evaluated by `part`.
std::vector<const Json*> scope_of(const Schema& schema, const Conjunction& value, const Json& part) {
  std::vector scope = {&part};
  const auto add = [&](const Json* inner) {
    schema.budget().spend(1 + value.parts.size() / 8);
    const bool holds = std::ranges::count(value.parts, inner) > 0;
    if (holds && std::ranges::count(scope, inner) == 0) scope.push_back(inner);
    return holds;
  };
  for (size_t i = 0; i < scope.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows meanwhile
    const Json& outer = *scope[i];
    add(schema.target(outer));
    for (const char* keyword : {"allOf", "anyOf", "oneOf"}) {
      for (const Json& inner : outer[keyword].items) add(&inner);
    }
    if (schema.find(outer, "if") != nullptr) add(schema.find(outer, add(&outer["if"]) ? "then" : "else"));
  }
  return scope;
}

// Returns the schema of `keyword` (unevaluatedProperties or unevaluatedItems) in `part`. Returns null if
// there is none, or if a schema in scope_of(part) already evaluates the member or item, as `evaluates`
// reports.
template <class Evaluates>
const Json* unevaluated(const Schema& schema, const Conjunction& value, const Json& part,
                        std::string_view keyword, const Evaluates& evaluates) {
  const Json* rest = schema.find(part, keyword);
  const auto covers = [&](const Json* inner) {
    return evaluates(*inner) || (inner != &part && schema.find(*inner, keyword) != nullptr);
  };
  return rest != nullptr && std::ranges::none_of(scope_of(schema, value, part), covers) ? rest : nullptr;
}

// The array items [first, end) that are generated to satisfy a "contains" keyword, whose schema is `wanted`.
// They come first in the array, after any prefixItems.
struct Sought {
  const Json* wanted;
  int first, end;
  bool is_limited;  // maxContains is set, so no other item may match
};

std::vector<Sought> find_sought(const Schema& schema, const Conjunction& array) {
  std::vector<Sought> all;
  int next = 0;
  for (const Json* part : array.parts) {
    // If a tuple allows no further items, its own items must satisfy `contains`.
    const int size = tuple_size(schema, *part);
    const Json* rest = item_schema(schema, *part, size);
    if (rest == nullptr || rest->text != "false") next = std::max(next, size);
  }
  for (const Json* part : array.parts) {
    const Json* wanted = schema.find(*part, "contains");
    if (wanted == nullptr) continue;
    const Json* least = schema.find(*part, "minContains");
    const Json* most = schema.find(*part, "maxContains");
    const int fewest = schema.find_asserted(*part, "minContains") != nullptr ? 0 : 1;
    const int count = least != nullptr ? std::max(fewest, to_count(*least)) : 1;
    schema.budget().spend(count);
    static const Json never(false);
    all.push_back(
        {most != nullptr && to_count(*most) < count ? &never : wanted, next, next + count, most != nullptr});
    next += count;
  }
  return all;
}

}  // namespace

// Besides the required keys, the property named by OpenAPI's "discriminator" (which pydantic also emits) must
// be present, even if it has a default.
std::vector<std::string> certain_keys(const Schema& schema, const Conjunction& object) {
  std::vector<std::string> keys = required_keys(schema, object);
  for (const Json* discriminator : schema.all(object, "discriminator")) {
    const Json* key = schema.find(*discriminator, "propertyName");
    const auto is_named = [&](const Json* properties) {
      return schema.find(*properties, key->text) != nullptr;
    };
    if (key != nullptr && std::ranges::any_of(schema.all(object, "properties"), is_named))
      keys.push_back(key->text);
  }
  return keys;
}

std::vector<std::string> named_keys(const Schema& schema, const Conjunction& object) {
  std::vector<std::string> keys;
  std::set<std::string> seen;
  const auto add = [&](const std::string& key) {
    schema.budget().spend(8 + key.size() / 8);
    if (seen.insert(key).second) keys.push_back(key);
  };
  for (const Json* properties : schema.all(object, "properties"))
    std::ranges::for_each(properties->keys, add);
  std::ranges::for_each(required_keys(schema, object), add);
  // Keys that must be absent are listed too, so that they cannot be generated as unnamed keys.
  for (const Breach& breach : object.breaches) {
    if (breach.keyword == "required") add(breach.key);
  }
  return keys;
}

bool takes_unnamed_keys(const Schema& schema, const Conjunction& object) {
  std::vector<const Json*> others = schema.all(object, "additionalProperties");
  for (const Json* rest : schema.all(object, "unevaluatedProperties")) others.push_back(rest);
  if (std::ranges::any_of(others, [](const Json* given) { return given->text != "false"; }) ||
      !schema.all(object, "patternProperties").empty())
    return true;
  if (!others.empty()) return false;
  if (schema.all(object, "properties").empty()) return true;
  const int fewest = schema.lengths(object, "minProperties", "maxProperties").min;
  return fewest > 0 && fewest > std::ssize(named_keys(schema, object));
}

std::vector<const Json*> member_schemas(const Schema& schema, const Json& part, MemberKey key,
                                        Matches matches) {
  std::vector<const Json*> found;
  if (const Json* properties = schema.find(part, "properties");
      properties != nullptr && key.name != nullptr) {
    if (const Json* own = schema.find(*properties, *key.name)) found.push_back(own);
  }
  bool is_additional = found.empty();
  const Json* patterns = schema.find(part, "patternProperties");
  for (size_t i = 0; patterns != nullptr && i < patterns->keys.size(); ++i) {
    const auto is_matched = [&](Matches where) {
      if (key.name == nullptr) return key.pattern != nullptr && patterns->keys[i] == *key.pattern;
      schema.budget().spend(4 + key.name->size());
      return schema.pattern(patterns->keys[i], where).accepts(*key.name);
    };
    if (is_matched(matches)) found.push_back(&patterns->items[i]);
    // additionalProperties applies in some regex dialect unless a pattern matches the key in every dialect,
    // and vice versa. So this test uses the opposite of `matches`.
    if (is_matched(matches == Matches::kInEveryDialect ? Matches::kInSomeDialect : Matches::kInEveryDialect))
      is_additional = false;
  }
  if (const Json* other = schema.find(part, "additionalProperties"); other != nullptr && is_additional)
    found.push_back(other);
  return found;
}

Conjunction member_of(const Schema& schema, const Conjunction& object, MemberKey key) {
  Conjunction member;
  const auto evaluates = [&](const Json& part) {
    return schema.find(part, "additionalProperties") != nullptr ||
           !member_schemas(schema, part, key, Matches::kInEveryDialect).empty();
  };
  for (const Json* part : object.parts) {
    for (const Json* each : member_schemas(schema, *part, key, Matches::kInSomeDialect))
      member = schema.with(std::move(member), *each);
    if (const Json* rest = unevaluated(schema, object, *part, "unevaluatedProperties", evaluates))
      member = schema.with(std::move(member), *rest);
  }
  schema.budget().spend(object.breaches.size());
  for (const Breach& breach : object.breaches) {
    if (key.name == nullptr || breach.key != *key.name) continue;
    if (breach.keyword == "required") member.types = 0;
    if (breach.keyword == "properties") member = schema.without(std::move(member), *breach.value);
  }
  return member;
}

// Before draft 2020-12, prefixItems and items were called items and additionalItems.
int tuple_size(const Schema& schema, const Json& part) {
  const Json* tuple = schema.find(part, "items");
  if (tuple == nullptr || !tuple->is_array()) tuple = schema.find(part, "prefixItems");
  return tuple != nullptr ? static_cast<int>(tuple->items.size()) : 0;
}

const Json* item_schema(const Schema& schema, const Json& part, int index) {
  const Json* tuple = schema.find(part, "prefixItems");
  const Json* rest = schema.find(part, "items");
  if (rest != nullptr && rest->is_array()) tuple = std::exchange(rest, schema.find(part, "additionalItems"));
  return tuple != nullptr && index < std::ssize(tuple->items) ? &tuple->items[index] : rest;
}

ArrayShape array_shape(const Schema& schema, const Conjunction& array) {
  ArrayShape shape{schema.lengths(array, "minItems", "maxItems")};
  const auto need = [&](int items) {
    shape.lengths.min = std::max(shape.lengths.min, items);
    shape.leading = std::max(shape.leading, items);
  };
  for (const Json* part : array.parts) shape.leading = std::max(shape.leading, tuple_size(schema, *part));
  for (const Sought& sought : find_sought(schema, array)) need(sought.first < sought.end ? sought.end : 0);
  for (const Breach& breach : array.breaches) need(breach.keyword == "items" ? breach.index + 1 : 0);
  for (const Json* unique : schema.all(array, "uniqueItems"))
    shape.is_unique = shape.is_unique || unique->text == "true";
  return shape;
}

Conjunction item_of(const Schema& schema, const Conjunction& array, int index) {
  Conjunction item;
  const auto evaluates = [&](const Json& part) { return item_schema(schema, part, index) != nullptr; };
  for (const Json* part : array.parts) {
    for (const Json* each : {item_schema(schema, *part, index),
                             unevaluated(schema, array, *part, "unevaluatedItems", evaluates)}) {
      if (each != nullptr) item = schema.with(std::move(item), *each);
    }
  }
  for (const Sought& sought : find_sought(schema, array)) {
    if (index >= sought.first && index < sought.end) {
      item = schema.with(std::move(item), *sought.wanted);
    } else if (sought.is_limited) {
      item = schema.without(std::move(item), *sought.wanted);
    }
  }
  for (const Breach& breach : array.breaches) {
    if (breach.keyword == "contains" || (breach.keyword == "items" && breach.index == index))
      item = schema.without(std::move(item), *breach.value);
  }
  return item;
}

}  // namespace telquel::constraint
