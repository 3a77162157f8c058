#pragma once

#include <set>
#include <vector>

#include "grammar/matcher.h"

namespace telquel::constraint {

// The epsilon closure of a state: expands its stacks until each waits for a byte, and fills in its Options.
class Matcher::Expansion {
 public:
  Expansion(Matcher& matcher, Options& options) : matcher_(matcher), options_(options) {}

  void run();

 private:
  void resume(StacksId id);
  void enter(Node node, StacksId below) { pending_.emplace_back(Frame{node}, below); }
  void expand(const Frame& frame, StacksId below);
  void expand_text(const Text& text, Lengths lengths, const Frame& frame, StacksId below);

  // These are defined in matcher_members.cc.
  void expand_members(const Members& members, const Frame& frame, StacksId below);
  void follow_named_keys(const Members& members, const Frame& frame, StacksId below);
  void follow_open_key(const Members& members, const Frame& frame, StacksId below);
  void finish_member(const Members& members, const Frame& frame, StacksId below);
  bool may_add_named(const Members& members, const Frame& frame, int index) const;
  bool may_add_open(const Members& members, const Frame& frame, int index) const;

  Matcher& matcher_;
  Options& options_;
  std::vector<Top> pending_;
  std::set<Top> seen_;
};

}  // namespace telquel::constraint
