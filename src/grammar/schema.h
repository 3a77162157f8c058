#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json_value.h"
#include "chat/reply/schema_types.h"
#include "grammar/grammar.h"
#include "grammar/regex_syntax.h"

namespace telquel::constraint {

// One way in which a value fails a schema. Most say that it breaks `keyword`, whose argument is `value`. But:
//   required     it lacks `key`
//   properties   it has `key`, whose value fails the schema `value`
//   items        it has an item at `index`, which fails the schema `value`
struct Breach {
  std::string_view keyword;
  const JsonValue* value = nullptr;
  std::string key;
  int index = 0;

  auto operator<=>(const Breach&) const = default;
};

// A keyword that a value can satisfy in more than one way.
struct Fork {
  std::string_view keyword;  // anyOf, oneOf, if, or dependencies for each of its three forms
  const JsonValue* value;    // the keyword's argument; for if, the schema that holds it
  size_t index = 0;          // of the dependency

  auto operator<=>(const Fork&) const = default;
};

// What one value must satisfy. It is settled once it has no choices, conditions or denied schemas left.
struct Conjunction {
  JsonTypes types = kAnyType;
  std::vector<const JsonValue*> parts;  // schemas, with those that their $ref and allOf name
  std::vector<Breach> breaches;
  std::vector<Fork> choices;             // anyOf and oneOf
  std::vector<Fork> conditions;          // if and dependencies
  std::vector<const JsonValue*> denied;  // schemas that it must fail

  bool is_settled() const { return choices.empty() && conditions.empty() && denied.empty(); }
  auto operator<=>(const Conjunction&) const = default;
};

enum class Strictness {
  kStrict,   // a keyword that is malformed or cannot be enforced is an error
  kLenient,  // it is passed over
};

// A JSON schema whose keywords are all well-formed, and either enforced or mere annotations.
class Schema {
 public:
  // `origin` names it in errors. `root` and `budget` must outlive this.
  Schema(const JsonValue& root, std::string origin, Budget& budget,
         Strictness strictness = Strictness::kStrict);

  const JsonValue& root() const { return root_; }
  Budget& budget() const { return budget_; }
  bool is_lenient() const { return is_lenient_; }
  // Whether a keyword was passed over. There is then no telling what fails a schema.
  bool has_gaps() const { return !ignored_.empty(); }

  // Null if `schema` lacks the keyword, or has null for any but const.
  const JsonValue* find(const JsonValue& schema, std::string_view keyword) const;
  // Also null if the document's draft ignores the keyword there. A keyword is enforced in any draft, but
  // breaking it makes a value fail only in those that know it.
  const JsonValue* find_asserted(const JsonValue& schema, std::string_view keyword) const;
  // Up to draft 7, a $ref switches off the keywords beside it.
  bool asserts_keywords(const JsonValue& schema) const { return draft_ > 7 || target(schema) == nullptr; }
  // What a $ref in `schema` points to, or null.
  const JsonValue* target(const JsonValue& schema) const;
  // The values that the parts have for a keyword, and those of the breaches.
  std::vector<const JsonValue*> all(const Conjunction& value, std::string_view keyword) const;
  std::vector<const JsonValue*> broken(const Conjunction& value, std::string_view keyword) const;

  Conjunction with(Conjunction value, const JsonValue& schema) const;
  Conjunction without(Conjunction value, const JsonValue& schema) const;

  // What "type" allows.
  JsonTypes types(const JsonValue& schema) const;
  // The types that have a keyword of their own.
  JsonTypes restricted_types(const Conjunction& value) const;
  // Without a type, {"properties": ...} would allow a number too, which is never what is meant.
  JsonTypes meant_types(const Conjunction& value) const;

  // What const and enum leave, if there is one of them; and what breaches of them rule out.
  std::optional<std::vector<const JsonValue*>> constants(const Conjunction& value) const;
  std::vector<const JsonValue*> excluded_constants(const Conjunction& value) const;

  // The tightest of the limits that two keywords, such as minItems and maxItems, put on `value`.
  Lengths lengths(const Conjunction& value, std::string_view min, std::string_view max) const;

  const Automaton& pattern(const std::string& text, Matches matches = Matches::kInEveryDialect) const;

  // Throws an error about `place`, which is a value inside the schema.
  [[noreturn]] void refuse(const JsonValue& place, std::string_view complaint,
                           ErrorCode code = ErrorCode::kUnsupported) const;

 private:
  class Checker;

  // For a schema that is just a list of constants, the one way to fail it.
  std::optional<Breach> only_breach(const JsonValue& schema) const;

  const JsonValue& root_;
  std::string origin_;
  Budget& budget_;
  bool is_lenient_;
  int draft_;                                             // 4, 6, 7, 2019 or 2020
  std::map<const JsonValue*, const JsonValue*> targets_;  // of each schema with a $ref
  std::set<const JsonValue*> ignored_;                    // the arguments of keywords that are passed over
  mutable std::map<std::pair<std::string, Matches>, Automaton> patterns_;
};

// The type that `keyword` restricts; 0 if it is not such a one.
JsonTypes type_restricted_by(std::string_view keyword);

// Equal just for values that are equal.
std::string canonical_text(const JsonValue& value);

// A whole number that is 0 or more. A huge one gives kUnbounded.
int to_count(const JsonValue& number);

}  // namespace telquel::constraint
