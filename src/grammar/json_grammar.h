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

// How one value is written, where that differs from JSON.
struct Form {
  JsonTypes types = kAnyType;
  const Automaton* bare_strings = nullptr;  // if set, strings have no quotes or escapes, and are among these
  bool python_words = false;                // True, False and None will do too
  Spelling spelling = Spelling::kAny;       // if canonical, of all that is inside it too
  int key_order = 0;  // canonical objects that are compared with each other have the same

  auto operator<=>(const Form&) const = default;
};

// An object that is a run of tags, without braces or commas.
struct TagLayout {
  Automaton keys;  // those that can be written
  Node before_key = kEmpty;
  // All that follows a key. `name` is absent where it stands for many. `value` gives the value in any form.
  std::function<Node(std::optional<std::string_view> name, const std::function<Node(const Form&)>& value)>
      after_key;
  Node separator = kEmpty;  // between members
};

// The texts that are written for a schema. All satisfy it, but not all that satisfy it are among them: see
// docs/guides/structured-output.md. Throws if there are none. For a lenient schema they satisfy as much of it
// as can be enforced.
Node add_json(Grammar& grammar, Scalars& scalars, const Schema& schema, Spacing spacing,
              JsonTypes types = kAnyType);
Node add_tags(Grammar& grammar, Scalars& scalars, const Schema& schema, const TagLayout& layout);

// The space that may come before a value of Spacing::kFree.
Node add_space(Grammar& grammar);

}  // namespace telquel::constraint
