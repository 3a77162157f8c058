#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_value.h"
#include "chat/schema_types.h"
#include "engine/constraint/automaton.h"

namespace telquel::constraint {

// What one value must satisfy: all of `parts`, and a branch of each of `choices`.
struct Conjunction {
  std::vector<const JsonValue*> parts;    // schemas, with those that their $ref and allOf name
  std::vector<const JsonValue*> choices;  // the lists of their anyOf and oneOf that are still open
  bool impossible = false;

  auto operator<=>(const Conjunction&) const = default;
};

// A JSON schema whose keywords are all well-formed, and either enforced or mere annotations.
class Schema {
 public:
  // `origin` names it in errors. `root` and `budget` must outlive this.
  Schema(const JsonValue& root, std::string origin, Budget& budget);

  const JsonValue& root() const { return root_; }

  // Null if `schema` lacks the keyword, or has null for any but const.
  const JsonValue* find(const JsonValue& schema, std::string_view keyword) const;
  // The values that the parts have for a keyword.
  std::vector<const JsonValue*> all(const Conjunction& value, std::string_view keyword) const;

  Conjunction with(Conjunction value, const JsonValue& schema) const;
  // One for each branch of the last choice.
  std::vector<Conjunction> branches(Conjunction value) const;
  bool is_one_of(const JsonValue& choice) const;

  // What "type" allows, and the types that have a keyword of their own.
  JsonTypes types(const Conjunction& value) const;
  JsonTypes restricted_types(const Conjunction& value) const;
  // Without a type, {"properties": ...} would allow a number too, which is never what is meant.
  JsonTypes meant_types(const Conjunction& value) const;

  // What const and enum leave, if there is one of them.
  std::optional<std::vector<const JsonValue*>> constants(const Conjunction& value) const;

  // Of an object: the keys that it must have, those that it is always given, and all that it names, in order.
  std::vector<std::string> required_keys(const Conjunction& object) const;
  std::vector<std::string> certain_keys(const Conjunction& object) const;
  std::vector<std::string> named_keys(const Conjunction& object) const;
  Conjunction member(const Conjunction& object, std::string_view key) const;
  // For a key that is not named, and matches only `pattern` of the patternProperties; null for none of them.
  Conjunction unnamed_member(const Conjunction& object, const std::string* pattern) const;

  const Automaton& pattern(const std::string& text) const { return patterns_.at(text); }

  // Throws an error about `place`, which is a value inside the schema.
  [[noreturn]] void refuse(const JsonValue& place, std::string_view complaint,
                           ErrorCode code = ErrorCode::kUnsupported) const;

 private:
  class Checker;

  const JsonValue& root_;
  std::string origin_;
  Budget& budget_;
  std::map<const JsonValue*, const JsonValue*> targets_;  // of each schema with a $ref
  std::map<const JsonValue*, bool> choices_;              // whether each is a oneOf
  std::map<std::string, Automaton> patterns_;
};

// The type that `keyword` restricts; 0 if it is not such a one.
JsonTypes type_restricted_by(std::string_view keyword);

// Equal for values that are equal, unless they hold objects with their keys in different orders.
std::string canonical_text(const JsonValue& value);

}  // namespace telquel::constraint
