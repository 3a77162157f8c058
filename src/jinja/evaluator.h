#pragma once

#include "jinja/arguments.h"
#include "jinja/scope.h"
#include "jinja/syntax.h"

namespace telquel::jinja {

// The state of one rendering of a template. It must be created and used while a Sandbox exists.
class Evaluator {
 public:
  Evaluator(const Dict& variables, bool strict) : variables_(variables), strict_(strict) {}

  Text render(const Body& body);
  int line() const { return line_; }  // the template line being evaluated, for error messages

 private:
  enum class Flow { kNext, kBreak, kContinue };

  // These are defined in statements.cc.
  Flow run(const Body& body, const ScopePtr& scope, Text& out);
  Flow run(const Statement& statement, const ScopePtr& scope, Text& out);
  Flow run_if(const Statement& statement, const ScopePtr& scope, Text& out);
  Flow run_for(const Statement& statement, const Value& items, int64_t depth, const ScopePtr& scope,
               Text& out);
  Flow run_filtered(const Statement& statement, const ScopePtr& scope, Text& out);
  Flow run_with(const Statement& statement, const ScopePtr& scope, Text& out);
  void run_call_block(const Statement& statement, const ScopePtr& scope, Text& out);
  void assign(const Expression& target, Value value, Scope& scope);
  Value make_macro(const Statement& definition, const ScopePtr& scope);
  void bind_parameters(const Signature& signature, const Arguments& arguments, Scope& scope);

  // These are defined in expressions.cc.
  Value evaluate(const Expression& expression, Scope& scope);
  Value look_up(const Expression& variable, Scope& scope) const;
  Value operate(const Expression& expression, Scope& scope);
  Value build(const Expression& expression, Scope& scope);
  Value compare(const Expression& expression, Scope& scope);
  Value call(const Expression& expression, Scope& scope);
  Arguments evaluate_arguments(const Expression& call, Scope& scope);

  const Dict& variables_;
  bool strict_;
  Dict globals_;
  int line_ = 1;
};

}  // namespace telquel::jinja
