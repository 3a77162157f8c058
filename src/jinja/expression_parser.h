#pragma once

#include "jinja/syntax.h"
#include "jinja/token_stream.h"

namespace telquel::jinja {

Expression parse_expression(TokenStream& tokens);

// Expressions separated by commas, which make a tuple. Without `conditionals`, it stops before an `if`.
Expression parse_expressions(TokenStream& tokens, bool conditionals = true);

// What is assigned to: a variable, a namespace's attribute, or a tuple of those.
Expression parse_target(TokenStream& tokens);

// A filter applied to `value`, from after its bar.
Expression parse_filter(TokenStream& tokens, Expression value);

Expression constant(Value value, int line);

}  // namespace telquel::jinja
