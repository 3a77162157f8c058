#include "grammar/negation.h"

#include <algorithm>
#include <span>
#include <utility>

#include "grammar/cases.h"
#include "grammar/containers.h"

namespace telquel::constraint {
namespace {

constexpr int kDeepestProof = 8;

// To fail a schema, a value may be made longer than its maxLength, maxItems or maxProperties, but only if
// that limit is at most this number.
constexpr int kLongestExcess = 4096;

const Json& false_schema() {
  static const Json schema(false);
  return schema;
}

std::span<const Json> items_of(const Json* list) {
  return list != nullptr ? list->items : std::span<const Json>();
}

// Whether it can be proved that no value generated for `own` satisfies `other`.
bool always_fails(const Schema& schema, const Conjunction& own, const Json& other, int depth) {
  if (own.types == 0) return true;
  if (depth > kDeepestProof) return false;
  if (own.choices.empty()) return Negation(schema, own, own.is_settled()).shared_types(other, depth) == 0;
  // The branches below omit oneOf's exclusions, so a dummy denied schema stops them from counting as final.
  Conjunction unsettled = own;
  unsettled.denied.push_back(&false_schema());
  return std::ranges::all_of(branches_of(schema, unsettled, /*is_exclusive=*/false),
                             [&](auto& branch) { return always_fails(schema, branch, other, depth + 1); });
}

}  // namespace

// Every value fails the schema `false`, so this breach demands only that the key is present.
Conjunction with_key(Conjunction object, const std::string& key) {
  object.types &= kObject;
  object.breaches.push_back({"properties", &false_schema(), key});
  return object;
}

Negation::Negation(const Schema& schema, const Conjunction& own, bool is_final)
    : schema_(schema),
      own_(own),
      is_final_(is_final),
      types_(is_final ? schema.meant_types(own) : own.types) {
  const std::optional<std::vector<const Json*>> listed = schema.constants(own);
  if (!listed) {
    for (const Json* constant : schema.excluded_constants(own))
      schema.budget().spend(16 + excluded_.insert(canonical_text(*constant)).first->size());
    return;
  }
  types_ = 0;
  constants_.emplace();
  for (const Json* constant : *listed) {
    types_ |= type_of(*constant);
    constants_->insert(canonical_text(*constant));
  }
}

const Negation::Keys& Negation::keys() const {
  if (keys_) return *keys_;
  const std::vector<std::string> named = named_keys(schema_, own_), certain = certain_keys(schema_, own_);
  return keys_.emplace(Keys{{named.begin(), named.end()},
                            {certain.begin(), certain.end()},
                            !is_final_ || constants_ || takes_unnamed_keys(schema_, own_)});
}

JsonTypes Negation::types_of_shared_constants(const Json& other) const {
  const Json* one = schema_.find_asserted(other, "const");
  const Json* several = schema_.find_asserted(other, "enum");
  if (one == nullptr && several == nullptr) return kAnyType;
  JsonTypes types = 0;
  for (const Json& constant : one != nullptr ? std::span(one, 1) : items_of(several)) {
    const std::string text = constants_ || !excluded_.empty() ? canonical_text(constant) : "";
    schema_.budget().spend(4 + text.size());
    if (constants_ ? constants_->contains(text) : !excluded_.contains(text)) types |= type_of(constant);
  }
  return types;
}

JsonTypes Negation::shared_types(const Json& other, int depth) const {
  schema_.budget().spend(4);
  if (other.keys.empty()) return other.text == "false" ? 0 : types_;
  JsonTypes shared = types_ & types_of_shared_constants(other);
  if (schema_.find_asserted(other, "type") != nullptr) shared &= schema_.types(other);
  if (shared == 0 || depth > kDeepestProof) return shared;
  if (const Json* target = schema_.target(other)) shared &= shared_types(*target, depth + 1);
  for (const Json& part : items_of(schema_.find_asserted(other, "allOf"))) {
    if (shared != 0) shared &= shared_types(part, depth + 1);
  }
  for (const char* keyword : {"anyOf", "oneOf"}) {
    const Json* choice = shared != 0 ? schema_.find_asserted(other, keyword) : nullptr;
    JsonTypes in_some_branch = choice != nullptr ? 0 : kAnyType;
    for (const Json& branch : items_of(choice)) in_some_branch |= shared_types(branch, depth + 1);
    shared &= in_some_branch;
  }
  return (shared & kObject) != 0 && !constants_ && no_object_satisfies(other, depth) ? shared & ~kObject
                                                                                     : shared;
}

// Tries to prove that no generated object satisfies `other`. One key is enough: a key that either schema
// requires, and that is never generated or always has a value that fails `other`.
bool Negation::no_object_satisfies(const Json& other, int depth) const {
  const std::span<const Json> required = items_of(schema_.find_asserted(other, "required"));
  const auto is_never_written = [&](const Json& key) {
    schema_.budget().spend(4);
    return keys().named.contains(key.text) ? member_of(schema_, own_, {&key.text}).types == 0
                                           : !keys().takes_others;
  };
  if (std::ranges::any_of(required, is_never_written)) return true;
  if (!schema_.asserts_keywords(other)) return false;
  const auto fails_at = [&](const std::string& key) {
    return std::ranges::any_of(
        member_schemas(schema_, other, {&key}, Matches::kInEveryDialect), [&](auto* part) {
          return always_fails(schema_, member_of(schema_, own_, {&key}), *part, depth + 1);
        });
  };
  // Only named keys are tried, because member_of() does not cover every value that an unnamed key may get.
  const auto is_named_and_fails = [&](const Json& key) {
    return keys().named.contains(key.text) && !keys().certain.contains(key.text) && fails_at(key.text);
  };
  return std::ranges::any_of(keys().certain, fails_at) || std::ranges::any_of(required, is_named_and_fails);
}

// Lists the ways to fail `other` through a member. A key that would otherwise never be generated is not added
// just to make the object fail.
void Negation::add_member_breaches(const Json& other, std::vector<Breach>& breaches) const {
  for (const Json& key : items_of(schema_.find(other, "required"))) {
    if (!keys().certain.contains(key.text)) breaches.push_back({"required", nullptr, key.text});
  }
  std::vector<std::string> candidates = named_keys(schema_, own_);
  std::ranges::stable_partition(candidates,
                                [&](const std::string& key) { return keys().certain.contains(key); });
  for (const std::string& key : other["properties"].keys) {
    if (keys().takes_others && !keys().named.contains(key)) candidates.push_back(key);
  }
  std::vector<Breach> by_presence, by_value;
  for (const std::string& key : candidates) {
    for (const Json* part : member_schemas(schema_, other, {&key}, Matches::kInEveryDialect)) {
      const Conjunction member = member_of(schema_, own_, {&key});
      if (member.types != 0)
        (always_fails(schema_, member, *part, 0) ? by_presence : by_value)
            .push_back({"properties", part, key});
    }
  }
  // Prefer a key whose mere presence fails `other`, as a discriminator does. Also trying wrong values for the
  // other keys would multiply the cases.
  for (Breach& breach : by_presence.empty() ? by_value : by_presence) breaches.push_back(std::move(breach));
}

// Lists the ways to fail `other` by violating one of its keywords. "format" is excluded, since validators
// need not check it.
std::vector<Breach> Negation::breaches_of(const Json& other) const {
  std::vector<Breach> breaches;
  if (!schema_.asserts_keywords(other)) return breaches;
  if ((types_ & kObject) != 0) add_member_breaches(other, breaches);
  const bool knows_tuple = schema_.find(other, "prefixItems") == schema_.find_asserted(other, "prefixItems");
  for (int i = 0; (types_ & kArray) != 0 && knows_tuple && i <= tuple_size(schema_, other); ++i) {
    if (const Json* part = item_schema(schema_, other, i)) breaches.push_back({"items", part, "", i});
  }
  for (const std::string_view keyword :
       {"const", "enum", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
        "pattern", "minLength", "minItems", "minProperties", "maxLength", "maxItems", "maxProperties",
        "contains"}) {
    const Json* value = schema_.find_asserted(other, keyword);
    if (value == nullptr || (keyword.starts_with("exclusive") && value->kind != Json::Kind::kNumber))
      continue;
    if (keyword.starts_with("max") && keyword != "maximum" && to_count(*value) > kLongestExcess) continue;
    if (keyword == "contains" && schema_.find(other, "minContains") != nullptr) continue;
    breaches.push_back({keyword, value});
  }
  return breaches;
}

// Adds the ways to fail the keywords that apply subschemas to the value itself, such as $ref, allOf and if.
void Negation::add_combined_ways(const Conjunction& base, const Json& other,
                                 std::vector<Conjunction>& ways) const {
  if (const Json* target = schema_.target(other)) ways.push_back(schema_.without(base, *target));
  for (const Json& part : items_of(schema_.find_asserted(other, "allOf")))
    ways.push_back(schema_.without(base, part));
  for (const char* keyword : {"anyOf", "oneOf"}) {
    const Json* choice = schema_.find_asserted(other, keyword);
    if (choice == nullptr) continue;
    Conjunction& way = ways.emplace_back(base);
    for (const Json& branch : choice->items) way = schema_.without(std::move(way), branch);
  }
  if (const Json* negated = schema_.find_asserted(other, "not")) ways.push_back(schema_.with(base, *negated));
  if (const Json* test = schema_.find_asserted(other, "if")) {
    if (const Json* then = schema_.find(other, "then"))
      ways.push_back(schema_.without(schema_.with(base, *test), *then));
    if (const Json* otherwise = schema_.find(other, "else"))
      ways.push_back(schema_.without(schema_.without(base, *test), *otherwise));
  }
  for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
    const Json* table = schema_.find_asserted(other, keyword);
    for (size_t i = 0; table != nullptr && i < table->keys.size(); ++i) {
      const Conjunction present = with_key(base, table->keys[i]);
      if (table->items[i].kind != Json::Kind::kArray) {
        ways.push_back(schema_.without(present, table->items[i]));
        continue;
      }
      for (const Json& key : table->items[i].items) {
        schema_.budget().spend(16 + base.parts.size() + 4 * base.breaches.size());
        ways.emplace_back(present).breaches.push_back({"required", nullptr, key.text});
      }
    }
  }
}

std::vector<Conjunction> Negation::ways_to_fail(JsonTypes shared) const {
  std::vector<Conjunction> ways;
  // Values of the types outside `shared` already fail. The schema stays in `denied` for those types, so that
  // find_cases() rechecks the proof.
  if (shared != types_) ways.emplace_back(own_).types = types_ & ~shared;
  Conjunction base = own_;
  const Json& other = *base.denied.back();
  base.denied.pop_back();
  base.types = shared;
  if (std::ranges::count(own_.parts, &other) > 0) return ways;
  for (Breach& breach : breaches_of(other)) {
    const JsonTypes restricted = type_restricted_by(breach.keyword);
    const JsonTypes types = restricted != 0 ? shared & restricted : shared;
    if (types == 0) continue;
    schema_.budget().spend(16 + base.parts.size() + 4 * base.breaches.size());
    ways.emplace_back(base).types = types;
    ways.back().breaches.push_back(std::move(breach));
  }
  add_combined_ways(base, other, ways);
  return ways;
}

}  // namespace telquel::constraint
