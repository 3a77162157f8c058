#pragma once

#include "jinja/syntax.h"
#include "jinja/token_stream.h"

namespace telquel::jinja {

Expression parse_expression(TokenStream& tokens);

// Parses one expression, or several separated by commas as a tuple. If `conditionals` is false, it stops
// before an `if`.
Expression parse_expressions(TokenStream& tokens, bool conditionals = true);

// Parses the target of an assignment: a variable, a namespace's attribute, or a tuple of those.
Expression parse_target(TokenStream& tokens);

// Parses a filter that is applied to `value`. The `|` has already been consumed.
Expression parse_filter(TokenStream& tokens, Expression value);

Expression constant(Value value, int line);

}  // namespace telquel::jinja
