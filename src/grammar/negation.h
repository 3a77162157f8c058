#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "grammar/schema.h"

namespace telquel::constraint {

// Returns `object` with the added requirement that it is an object that has `key`.
Conjunction with_key(Conjunction object, const std::string& key);

// Works out how the values generated for a conjunction can fail a schema, as "not", "oneOf" and "if" require.
// Both methods are conservative: they may miss a way to fail, but never invent one.
class Negation {
 public:
  // `own` must have no choices and must outlive the Negation, and only its `denied` list may change
  // meanwhile. Pass is_final = false if `own` may still gain schemas, which could change the values that are
  // generated.
  Negation(const Schema& schema, const Conjunction& own, bool is_final = true);

  // Returns the JSON types in which a generated value might satisfy `other`. 0 proves that no value does.
  JsonTypes shared_types(const Json& other, int depth = 0) const;

  // Returns conjunctions whose values all fail the last schema in own.denied. `shared` is the result of
  // shared_types() for that schema.
  std::vector<Conjunction> ways_to_fail(JsonTypes shared) const;

 private:
  struct Keys {
    std::set<std::string> named, certain;
    bool takes_others;
  };

  const Keys& keys() const;
  JsonTypes types_of_shared_constants(const Json& other) const;
  bool no_object_satisfies(const Json& other, int depth) const;
  std::vector<Breach> breaches_of(const Json& other) const;
  void add_member_breaches(const Json& other, std::vector<Breach>& breaches) const;
  void add_combined_ways(const Conjunction& base, const Json& other, std::vector<Conjunction>& ways) const;

  const Schema& schema_;
  const Conjunction& own_;
  bool is_final_;
  JsonTypes types_;  // the types of the generated values
  // The values that const and enum allow, as canonical_text().
  std::optional<std::set<std::string>> constants_;
  std::set<std::string> excluded_;  // constants that the values must not be, if constants_ is not set
  mutable std::optional<Keys> keys_;
};

}  // namespace telquel::constraint
