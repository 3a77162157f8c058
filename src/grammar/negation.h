#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "grammar/schema.h"

namespace telquel::constraint {

// `object` with the demand that it has `key`.
Conjunction with_key(Conjunction object, const std::string& key);

// Finds out how the values that are written for a conjunction can fail a schema, as "not", "oneOf" and "if"
// need. Both methods err on the safe side: they may miss a way to fail, but never invent one.
class Negation {
 public:
  // `own` has no choices. It must outlive this, and only its denied schemas may change meanwhile. Unless it
  // `is_final`, it may yet get parts that change which of its valid values are written.
  Negation(const Schema& schema, const Conjunction& own, bool is_final = true);

  // The types in which some of the values might satisfy `other`.
  JsonTypes shared_types(const JsonValue& other, int depth = 0) const;

  // Conjunctions whose values all fail the last of the denied schemas, for which shared_types() gave
  // `shared`.
  std::vector<Conjunction> ways_to_fail(JsonTypes shared) const;

 private:
  struct Keys {
    std::set<std::string> named, certain;
    bool takes_others;
  };

  const Keys& keys() const;
  JsonTypes types_of_shared_constants(const JsonValue& other) const;
  bool no_object_satisfies(const JsonValue& other, int depth) const;
  std::vector<Breach> breaches_of(const JsonValue& other) const;
  void add_member_breaches(const JsonValue& other, std::vector<Breach>& breaches) const;
  void add_combined_ways(const Conjunction& base, const JsonValue& other,
                         std::vector<Conjunction>& ways) const;

  const Schema& schema_;
  const Conjunction& own_;
  bool is_final_;
  JsonTypes types_;                                 // of the values
  std::optional<std::set<std::string>> constants_;  // as canonical text
  std::set<std::string> excluded_;  // the constants that they are not, if they are no constants themselves
  mutable std::optional<Keys> keys_;
};

}  // namespace telquel::constraint
