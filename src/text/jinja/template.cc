#include "text/jinja/template.h"

#include "text/jinja/evaluator.h"
#include "text/jinja/lexer.h"
#include "text/jinja/parser.h"

namespace telquel::jinja {

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  try {
    body_ = std::make_shared<const Body>(parse(tokenize(source)));
  } catch (const Error& error) {
    fail(error.code(), "{}, {}", name_, error.what());
  }
}

Rendered Template::render(const Dict& variables, const Limits& limits) const {
  const Sandbox sandbox(limits);
  Evaluator evaluator(variables);
  try {
    const Text output = evaluator.render(*body_);
    return {std::string(output.view()), {output.data().begin(), output.data().end()}};
  } catch (const Error& error) {
    fail(error.code(), "{}, line {}: {}", name_, evaluator.line(), error.what());
  }
}

}  // namespace telquel::jinja
