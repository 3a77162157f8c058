#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json.h"
#include "chat/reply/schema_types.h"
#include "grammar/grammar.h"
#include "grammar/regex_syntax.h"

namespace telquel::constraint {

// One way in which a value fails a schema. Usually it breaks `keyword`, whose argument is `value`, except:
//   required     it lacks `key`
//   properties   it has `key`, whose value fails the schema `value`
//   items        it has an item at `index`, which fails the schema `value`
struct Breach {
  std::string_view keyword;
  const Json* value = nullptr;
  std::string key;
  int index = 0;

  auto operator<=>(const Breach&) const = default;
};

// A keyword that a value can satisfy in more than one way.
struct Fork {
  std::string_view keyword;  // anyOf, oneOf, if, or dependencies for each of its three forms
  const Json* value;         // the keyword's argument; for if, the schema that holds it
  size_t index = 0;          // of the dependency

  auto operator<=>(const Fork&) const = default;
};

// All that one JSON value must satisfy. It is *settled* once it has no choices, conditions or denied schemas
// left, and can then be turned into grammar nodes directly.
struct Conjunction {
  JsonTypes types = kAnyType;
  std::vector<const Json*> parts;  // the schemas that apply, with $ref and allOf expanded
  std::vector<Breach> breaches;
  std::vector<Fork> choices;        // anyOf and oneOf
  std::vector<Fork> conditions;     // if and dependencies
  std::vector<const Json*> denied;  // schemas that it must fail

  bool is_settled() const { return choices.empty() && conditions.empty() && denied.empty(); }
  auto operator<=>(const Conjunction&) const = default;
};

enum class Strictness {
  kStrict,   // a keyword that is malformed or cannot be enforced is an error
  kLenient,  // such a keyword is ignored
};

// A JSON schema whose keywords are all well-formed, and either enforced or mere annotations.
class Schema {
 public:
  // `origin` names it in errors. `root` and `budget` must outlive this.
  Schema(const Json& root, std::string origin, Budget& budget, Strictness strictness = Strictness::kStrict);

  const Json& root() const { return root_; }
  Budget& budget() const { return budget_; }
  bool is_lenient() const { return is_lenient_; }
  // Whether any keyword was ignored. It is then unknown which values fail a schema, so "not" and "if" cannot
  // be enforced.
  bool has_gaps() const { return !ignored_.empty(); }

  // The keyword's argument. Null if `schema` lacks it, if it is ignored, or if it is JSON null (except for
  // const).
  const Json* find(const Json& schema, std::string_view keyword) const;
  // Like find(), but also null if the document's JSON Schema draft ignores the keyword there. Keywords are
  // enforced under any draft, but breaking one makes a value invalid only in the drafts that define it.
  const Json* find_asserted(const Json& schema, std::string_view keyword) const;
  // Up to draft 7, a $ref switches off the keywords beside it.
  bool asserts_keywords(const Json& schema) const { return draft_ > 7 || target(schema) == nullptr; }
  // What a $ref in `schema` points to, or null.
  const Json* target(const Json& schema) const;
  // all() gives a keyword's arguments in `value`'s parts, and broken() those in its breaches.
  std::vector<const Json*> all(const Conjunction& value, std::string_view keyword) const;
  std::vector<const Json*> broken(const Conjunction& value, std::string_view keyword) const;

  Conjunction with(Conjunction value, const Json& schema) const;
  Conjunction without(Conjunction value, const Json& schema) const;

  // What "type" allows.
  JsonTypes types(const Json& schema) const;
  // The types that some keyword in `value` is specific to, as minLength is to strings.
  JsonTypes restricted_types(const Conjunction& value) const;
  // The types to generate. Without "type" they are inferred from the keywords, since {"properties": ...}
  // would otherwise allow a number too, which is never what is meant.
  JsonTypes meant_types(const Conjunction& value) const;

  // constants() are the values that const and enum allow, or nothing if there is neither.
  // excluded_constants() are the values that breaches of them rule out.
  std::optional<std::vector<const Json*>> constants(const Conjunction& value) const;
  std::vector<const Json*> excluded_constants(const Conjunction& value) const;

  // The tightest of the limits that two keywords, such as minItems and maxItems, put on `value`.
  Lengths lengths(const Conjunction& value, std::string_view min, std::string_view max) const;

  const Automaton& pattern(const std::string& text, Matches matches = Matches::kInEveryDialect) const;

  // Throws an error about `place`, which is a value inside the schema.
  [[noreturn]] void refuse(const Json& place, std::string_view complaint,
                           ErrorCode code = ErrorCode::kUnsupported) const;

 private:
  class Checker;

  // If `schema` is only a const or an enum, the one breach that fails it.
  std::optional<Breach> only_breach(const Json& schema) const;

  const Json& root_;
  std::string origin_;
  Budget& budget_;
  bool is_lenient_;
  int draft_;                                   // 4, 6, 7, 2019 or 2020
  std::map<const Json*, const Json*> targets_;  // from each schema with a $ref to its target
  std::set<const Json*> ignored_;               // the arguments of ignored keywords
  mutable std::map<std::pair<std::string, Matches>, Automaton> patterns_;
};

// The JSON type that `keyword` applies to; 0 if it is not specific to one.
JsonTypes type_restricted_by(std::string_view keyword);

// JSON text with sorted keys and normalised numbers, so that two values are equal exactly if their texts are.
std::string canonical_text(const Json& value);

// Converts a JSON number that is a whole number, 0 or more. A huge one gives kUnbounded.
int to_count(const Json& number);

}  // namespace telquel::constraint
