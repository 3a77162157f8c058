#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "grammar/scalars.h"

namespace telquel::constraint {

enum class Spacing {
  kFixed,  // ", " and ": ", as every format writes a call's arguments back into the prompt
  kFree,   // also none, or a line break and a bounded indent
};

// How one value is written, where that differs from plain JSON.
struct Form {
  JsonTypes types = kAnyType;
  const Automaton* bare_strings = nullptr;  // if set, strings are unquoted and unescaped, and must match it
  bool python_words = false;                // also allow True, False and None
  Spelling spelling = Spelling::kAny;       // a canonical spelling applies to nested values too
  int key_order = 0;  // canonical objects that may be compared share this id, and so one order of keys

  auto operator<=>(const Form&) const = default;
};

// How to write an object as a sequence of tags, without braces or commas, as some formats do for a tool
// call's arguments.
struct TagLayout {
  Automaton keys;  // the keys that can be written
  Node before_key = kEmpty;
  // Builds all that follows a key. `name` is absent for an unnamed key. `value` builds the value in a given
  // form.
  std::function<Node(std::optional<std::string_view> name, const std::function<Node(const Form&)>& value)>
      after_key;
  Node separator = kEmpty;  // between members
};

// Adds the JSON texts that may be generated for a schema. All of them satisfy it, but not every text that
// satisfies it is among them: see docs/guides/structured-output.md. Throws if there are none. For a lenient
// schema they satisfy as much of it as can be enforced.
Node add_json(Grammar& grammar, Scalars& scalars, const Schema& schema, Spacing spacing,
              JsonTypes types = kAnyType);
Node add_tags(Grammar& grammar, Scalars& scalars, const Schema& schema, const TagLayout& layout);

// The white space that may come before a value, with Spacing::kFree.
Node add_space(Grammar& grammar);

}  // namespace telquel::constraint
