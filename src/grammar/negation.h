#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "grammar/schema.h"

namespace telquel::constraint {

// `object` with the demand that it has `key`.
Conjunction with_key(Conjunction object, const std::string& key);

// Works out how the values generated for a conjunction can fail a schema, as "not", "oneOf" and "if" need.
// Both methods are conservative: they may miss a way to fail, but never invent one.
class Negation {
 public:
  // `own` must have no choices and must outlive this, and only its denied schemas may change meanwhile. Pass
  // is_final = false if it may still gain parts, which could change the values that are generated.
  Negation(const Schema& schema, const Conjunction& own, bool is_final = true);

  // The JSON types in which a generated value might satisfy `other`. 0 proves that none does.
  JsonTypes shared_types(const Json& other, int depth = 0) const;

  // Conjunctions whose values all fail the last of the denied schemas, for which shared_types() gave
  // `shared`.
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
  JsonTypes types_;                                 // the types of the generated values
  std::optional<std::set<std::string>> constants_;  // as canonical text
  std::set<std::string> excluded_;  // constants that the values must not be, if constants_ is not set
  mutable std::optional<Keys> keys_;
};

}  // namespace telquel::constraint
