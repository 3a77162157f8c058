#include "jinja/expression_parser.h"

#include <array>
#include <charconv>

#include "jinja/arithmetic.h"
#include "jinja/comparison.h"

namespace telquel::jinja {
namespace {

using enum Expression::Kind;

// Limits the height of the syntax tree: a + b + c + ... is parsed in a loop, but destroyed recursively.
constexpr int kTallestExpression = 500;

struct Operator {
  std::string_view symbol;
  Value (*operation)(const Value&, const Value&);
  int precedence = 0;
};

constexpr std::array<Operator, 8> kArithmetic = {{
    {"+", add, 0},
    {"-", subtract, 0},
    {"~", concatenate, 1},
    {"*", multiply, 2},
    {"/", divide, 2},
    {"//", floor_divide, 2},
    {"%", modulo, 2},
    {"**", power, 3},
}};

constexpr std::array<Operator, 8> kRelations = {{
    {"==", [](const Value& a, const Value& b) { return Value::boolean(equal(a, b)); }},
    {"!=", [](const Value& a, const Value& b) { return Value::boolean(!equal(a, b)); }},
    {"<", [](const Value& a, const Value& b) { return Value::boolean(std::is_lt(order(a, b))); }},
    {"<=", [](const Value& a, const Value& b) { return Value::boolean(std::is_lteq(order(a, b))); }},
    {">", [](const Value& a, const Value& b) { return Value::boolean(std::is_gt(order(a, b))); }},
    {">=", [](const Value& a, const Value& b) { return Value::boolean(std::is_gteq(order(a, b))); }},
    {"in", [](const Value& a, const Value& b) { return Value::boolean(contains(b, a)); }},
    {"not", [](const Value& a, const Value& b) { return Value::boolean(!contains(b, a)); }},
}};

const Operator* operator_at(const TokenStream& tokens, std::span<const Operator> operators) {
  const auto found =
      std::ranges::find_if(operators, [&](const Operator& op) { return tokens.at(op.symbol); });
  return found == operators.end() ? nullptr : &*found;
}

void add_operand(Expression& parent, Expression operand) {
  if (operand.height >= kTallestExpression) {
    syntax_error(parent.line,
                 fmt::format("an expression is more than {} operations deep", kTallestExpression));
  }
  parent.height = std::max(parent.height, operand.height + 1);
  parent.operands.push_back(std::move(operand));
}

// Replaces `expression` by a new node of `kind`, which has the old expression as its first operand.
void wrap(Expression& expression, Expression::Kind kind, int line, std::string name = {}) {
  Expression parent{.kind = kind, .line = line, .name = std::move(name)};
  add_operand(parent, std::move(expression));
  expression = std::move(parent);
}

// Parses items separated by commas, up to and including `closer`.
template <class Item>
void parse_list(TokenStream& tokens, std::string_view closer, const Item& parse_item) {
  while (!tokens.accept(closer)) {
    parse_item();
    if (!tokens.at(closer) && !tokens.accept(",")) tokens.fail_expecting("a comma or " + quote(closer));
  }
}

template <class Item>
Expression parse_tuple(TokenStream& tokens, const Item& parse_item) {
  Expression result = parse_item();
  if (tokens.at(",")) wrap(result, kTuple, tokens.line());
  while (tokens.accept(",") && !tokens.at(Token::kClose) && !tokens.at(")") && !tokens.at("in")) {
    add_operand(result, parse_item());
  }
  return result;
}

Value number_of(const Token& token) {
  const std::string_view text = token.text;
  const size_t prefix = text.size() > 1 ? std::string_view("bBoOxX").find(text[1]) : std::string_view::npos;
  const int base = prefix == std::string_view::npos ? 10 : std::array{2, 8, 16}[prefix / 2];
  int64_t integer = 0;
  double real = 0;
  const auto [end, error] = token.kind == Token::kFloat ? std::from_chars(text.begin(), text.end(), real)
                                                        : std::from_chars(text.begin() + (base == 10 ? 0 : 2),
                                                                          text.end(), integer, base);
  if (error != std::errc() || end != text.end())
    syntax_error(token.line, quote(text) + " is not a 64-bit number");
  return token.kind == Token::kFloat ? Value(real) : Value(integer);
}

Expression parse_name(const Token& token) {
  if (token.text == "true" || token.text == "True") return constant(Value::boolean(true), token.line);
  if (token.text == "false" || token.text == "False") return constant(Value::boolean(false), token.line);
  if (token.text == "none" || token.text == "None") return constant({}, token.line);
  return {.kind = kVariable, .line = token.line, .name = token.text};
}

Expression parse_primary(TokenStream& tokens) {
  const int line = tokens.line();
  if (tokens.at(Token::kName)) return parse_name(tokens.take());
  if (tokens.at(Token::kInteger) || tokens.at(Token::kFloat)) return constant(number_of(tokens.take()), line);
  if (tokens.at(Token::kString)) {
    Text text;
    while (tokens.at(Token::kString)) text.append(tokens.take().text);
    return constant(std::move(text), line);
  }
  Expression result{.kind = kTuple, .line = line};
  if (tokens.accept("(")) {
    if (!tokens.at(")")) result = parse_expressions(tokens);
    tokens.expect(")");
  } else if (tokens.accept("[")) {
    result.kind = kList;
    parse_list(tokens, "]", [&] { add_operand(result, parse_expression(tokens)); });
  } else if (tokens.accept("{")) {
    result.kind = kDict;
    parse_list(tokens, "}", [&] {
      add_operand(result, parse_expression(tokens));
      tokens.expect(":");
      add_operand(result, parse_expression(tokens));
    });
  } else {
    tokens.fail_expecting("an expression");
  }
  return result;
}

// Parses a call's arguments. The opening parenthesis has already been consumed.
void parse_arguments(TokenStream& tokens, Expression& call) {
  bool after_named = false;
  parse_list(tokens, ")", [&] {
    const int line = tokens.line();
    const bool named = tokens.at(Token::kName) && tokens.at("=", 1);
    const std::string name = named ? tokens.take().text : "";
    const auto kind = named && tokens.accept("=") ? kNamedArgument
                      : tokens.accept("**")       ? kSpreadDict
                      : tokens.accept("*")        ? kSpreadList
                                                  : kConstant;
    if (kind == kConstant && after_named) tokens.fail_expecting("a named argument");
    after_named = after_named || named;
    Expression argument = parse_expression(tokens);
    if (kind != kConstant) wrap(argument, kind, line, name);
    add_operand(call, std::move(argument));
  });
}

// Parses an index or a slice. The opening bracket has already been consumed.
void parse_subscript(TokenStream& tokens, Expression& object) {
  const auto parse_bound = [&] {
    return tokens.at(":") || tokens.at("]") ? constant({}, tokens.line()) : parse_expression(tokens);
  };
  wrap(object, kItem, tokens.line());
  add_operand(object, tokens.at(":") ? parse_bound() : parse_expression(tokens));
  if (tokens.accept(":")) {
    object.kind = kSlice;
    add_operand(object, parse_bound());
    add_operand(object, tokens.accept(":") ? parse_bound() : constant({}, tokens.line()));
  }
  tokens.expect("]");
}

bool parse_call(TokenStream& tokens, Expression& function) {
  if (!tokens.at("(")) return false;
  wrap(function, kCall, tokens.take().line);
  parse_arguments(tokens, function);
  return true;
}

void parse_postfixes(TokenStream& tokens, Expression& value) {
  for (int line = tokens.line();; line = tokens.line()) {
    if (tokens.accept("[")) {
      parse_subscript(tokens, value);
    } else if (!tokens.accept(".")) {
      if (!parse_call(tokens, value)) return;
    } else if (tokens.at(Token::kInteger)) {
      wrap(value, kItem, line);
      add_operand(value, parse_primary(tokens));
    } else {
      wrap(value, kAttribute, line, tokens.expect(Token::kName, "an attribute"));
    }
  }
}

bool at_bare_argument(const TokenStream& tokens) {
  if (tokens.at(Token::kName)) return !tokens.at("else") && !tokens.at("or") && !tokens.at("and");
  return tokens.at(Token::kString) || tokens.at(Token::kInteger) || tokens.at(Token::kFloat) ||
         tokens.at("[") || tokens.at("{");
}

// Parses a test, such as `x is not defined`. The `is` has already been consumed.
void parse_test(TokenStream& tokens, Expression& value) {
  const int line = tokens.line();
  const bool negated = tokens.accept("not");
  wrap(value, kTest, line, tokens.expect(Token::kName, "a test"));
  if (tokens.accept("(")) {
    parse_arguments(tokens, value);
  } else if (at_bare_argument(tokens)) {
    Expression argument = parse_primary(tokens);
    parse_postfixes(tokens, argument);
    add_operand(value, std::move(argument));
  }
  if (negated) wrap(value, kNot, line);
}

Expression parse_signed(TokenStream& tokens) {
  Expression result;
  if (tokens.at("-") || tokens.at("+")) {
    const TokenStream::Level level(tokens);
    const Token& sign = tokens.take();
    result = parse_signed(tokens);
    wrap(result, kBinary, sign.line);
    add_operand(result, constant(int64_t{sign.text == "-" ? -1 : 1}, sign.line));
    result.operation = [](const Value& number, const Value& factor) {
      if (!number.is_number()) number.refuse_as("a number");
      return multiply(number, factor);
    };
  } else {
    result = parse_primary(tokens);
  }
  parse_postfixes(tokens, result);
  return result;
}

Expression parse_filtered(TokenStream& tokens) {
  Expression result = parse_signed(tokens);
  while (true) {
    if (tokens.accept("|")) {
      result = parse_filter(tokens, std::move(result));
    } else if (tokens.accept("is")) {
      parse_test(tokens, result);
    } else if (!parse_call(tokens, result)) {
      return result;
    }
  }
}

// In Jinja every operator groups from the left, even **.
Expression parse_arithmetic(TokenStream& tokens, int lowest_precedence = 0) {
  Expression result = parse_filtered(tokens);
  while (const Operator* op = operator_at(tokens, kArithmetic)) {
    if (op->precedence < lowest_precedence) break;
    wrap(result, kBinary, tokens.take().line);
    result.operation = op->operation;
    add_operand(result, parse_arithmetic(tokens, op->precedence + 1));
  }
  return result;
}

Expression parse_comparisons(TokenStream& tokens) {
  Expression result = parse_arithmetic(tokens);
  if (operator_at(tokens, kRelations) != nullptr) wrap(result, kComparisons, tokens.line());
  while (const Operator* op = operator_at(tokens, kRelations)) {
    const int line = tokens.take().line;
    if (op->symbol == "not") tokens.expect("in");
    Expression comparison = parse_arithmetic(tokens);
    wrap(comparison, kComparison, line);
    comparison.operation = op->operation;
    add_operand(result, std::move(comparison));
  }
  return result;
}

Expression parse_not(TokenStream& tokens) {
  const TokenStream::Level level(tokens);
  if (!tokens.at("not")) return parse_comparisons(tokens);
  const int line = tokens.take().line;
  Expression result = parse_not(tokens);
  wrap(result, kNot, line);
  return result;
}

Expression parse_logic(TokenStream& tokens, Expression::Kind kind = kOr) {
  const auto parse_operand = [&] { return kind == kOr ? parse_logic(tokens, kAnd) : parse_not(tokens); };
  Expression result = parse_operand();
  while (tokens.at(kind == kOr ? "or" : "and")) {
    wrap(result, kind, tokens.take().line);
    add_operand(result, parse_operand());
  }
  return result;
}

}  // namespace

Expression constant(Value value, int line) {
  return {.kind = kConstant, .line = line, .constant = std::move(value)};
}

Expression parse_expression(TokenStream& tokens) {
  Expression result = parse_logic(tokens);
  while (tokens.at("if")) {
    const TokenStream::Level level(tokens);
    wrap(result, kConditional, tokens.take().line);
    add_operand(result, parse_logic(tokens));
    add_operand(result, tokens.accept("else")
                            ? parse_expression(tokens)
                            : constant(Value::undefined("a false condition has no else"), result.line));
  }
  return result;
}

Expression parse_expressions(TokenStream& tokens, bool conditionals) {
  return parse_tuple(tokens, [&] { return conditionals ? parse_expression(tokens) : parse_logic(tokens); });
}

Expression parse_target(TokenStream& tokens) {
  const TokenStream::Level level(tokens);
  return parse_tuple(tokens, [&] {
    if (tokens.accept("(")) {
      Expression inner = parse_target(tokens);
      tokens.expect(")");
      return inner;
    }
    if (!tokens.at(Token::kName) || parse_name(tokens.peek()).kind != kVariable)
      tokens.fail_expecting("a variable");
    Expression target = parse_name(tokens.take());
    if (tokens.accept("."))
      wrap(target, kAttribute, target.line, tokens.expect(Token::kName, "an attribute"));
    return target;
  });
}

Expression parse_filter(TokenStream& tokens, Expression value) {
  const int line = tokens.line();
  wrap(value, kFilter, line, tokens.expect(Token::kName, "a filter"));
  if (tokens.accept("(")) parse_arguments(tokens, value);
  return value;
}

}  // namespace telquel::jinja
