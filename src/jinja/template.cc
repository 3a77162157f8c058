#include "jinja/template.h"

#include "jinja/evaluator.h"
#include "jinja/lexer.h"
#include "jinja/parser.h"

namespace telquel::jinja {
namespace {

void collect_names(const std::vector<Expression>& expressions, std::set<std::string>& names) {
  for (const Expression& expression : expressions) {
    if (expression.kind == Expression::kVariable) names.insert(expression.name);
    collect_names(expression.operands, names);
  }
}

void collect_names(const Body& body, std::set<std::string>& names) {
  for (const Statement& statement : body) {
    collect_names(statement.expressions, names);
    for (const Body& inner : statement.bodies) collect_names(inner, names);
  }
}

}  // namespace

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  try {
    body_ = std::make_shared<const Body>(parse(tokenize(source)));
  } catch (const Error& error) {
    fail(error.code(), "{}, {}", name_, error.what());
  }
}

std::set<std::string> Template::names() const {
  std::set<std::string> names;
  collect_names(*body_, names);
  return names;
}

Rendered Template::render(const Dict& variables, const Limits& limits, bool strict) const {
  const Sandbox sandbox(limits);
  Evaluator evaluator(variables, strict);
  try {
    const Text output = evaluator.render(*body_);
    return {std::string(output.view()), {output.data().begin(), output.data().end()}};
  } catch (const Error& error) {
    fail(error.code(), "{}, line {}: {}", name_, evaluator.line(), error.what());
  }
}

}  // namespace telquel::jinja
