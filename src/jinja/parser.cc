#include "jinja/parser.h"

#include <utility>

#include "jinja/expression_parser.h"

namespace telquel::jinja {
namespace {

using Words = std::initializer_list<std::string_view>;

bool is_among(std::string_view word, Words words) { return std::ranges::find(words, word) != words.end(); }

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // Parses statements up to a tag whose name is in `ends`, or to the end of the template if `ends` is empty.
  Body parse_statements(Words ends, int first_line) {
    const TokenStream::Level level(tokens_);
    Body body;
    while (!tokens_.at(Token::kEnd)) {
      const Token& token = tokens_.take();
      if (token.kind == Token::kOpenTag && tokens_.at(Token::kName) && is_among(tokens_.peek().text, ends))
        return body;
      Statement& statement = body.emplace_back(Statement{.kind = Statement::kPrint, .line = token.line});
      if (token.kind == Token::kText) {
        statement.expressions.push_back(constant(Text(token.text), token.line));
        continue;
      }
      if (token.kind == Token::kOpenTag) {
        parse_tag(statement);
      } else {
        statement.expressions.push_back(parse_expressions(tokens_));
      }
      tokens_.expect(Token::kClose, "the end of the tag");
    }
    if (!std::empty(ends)) syntax_error(first_line, fmt::format("this block has no {}", *std::rbegin(ends)));
    return body;
  }

 private:
  // Parses a block's body, starting at the end of its opening tag, and adds it to `statement`. Returns the
  // name of the tag that ends the body.
  std::string_view parse_body(Statement& statement, Words ends) {
    tokens_.accept(":");
    tokens_.expect(Token::kClose, "the end of the tag");
    statement.bodies.push_back(parse_statements(ends, statement.line));
    return tokens_.take().text;
  }

  void parse_tag(Statement& statement) {
    const std::string& name = tokens_.expect(Token::kName, "the name of a tag");
    if (name == "if") return parse_if(statement);
    if (name == "for") return parse_for(statement);
    if (name == "set") return parse_set(statement);
    if (name == "with") return parse_with(statement);
    if (name == "filter") return parse_filter_block(statement);
    if (name == "macro") return parse_macro(statement);
    if (name == "call") return parse_call_block(statement);
    if (name == "generation") return parse_generation(statement);
    if (name == "print") return statement.expressions.push_back(parse_expression(tokens_));
    if (is_among(name, {"autoescape", "block", "extends", "from", "import", "include"})) {
      syntax_error(statement.line, fmt::format("the tag {} is not supported", quote(name)),
                   ErrorCode::kUnsupported);
    }
    if (!in_loop_ || !is_among(name, {"break", "continue"})) {
      syntax_error(statement.line, fmt::format("the tag {} is unknown, or out of place", quote(name)));
    }
    statement.kind = name == "break" ? Statement::kBreak : Statement::kContinue;
  }

  void parse_if(Statement& statement) {
    statement.kind = Statement::kIf;
    std::string_view end = "elif";
    while (end == "elif") {
      statement.expressions.push_back(parse_expressions(tokens_, false));
      end = parse_body(statement, {"elif", "else", "endif"});
    }
    parse_else(statement, end, "endif");
  }

  void parse_else(Statement& statement, std::string_view current_tag, std::string_view end) {
    if (current_tag == "else") {
      parse_body(statement, {end});
    } else {
      statement.bodies.emplace_back();
    }
  }

  void parse_for(Statement& statement) {
    statement.kind = Statement::kFor;
    statement.expressions.push_back(parse_target(tokens_));
    tokens_.expect("in");
    statement.expressions.push_back(parse_expressions(tokens_, false));
    if (tokens_.accept("if")) statement.expressions.push_back(parse_expression(tokens_));
    statement.recursive = tokens_.accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    const std::string_view end = parse_body(statement, {"else", "endfor"});
    in_loop_ = was_in_loop;
    parse_else(statement, end, "endfor");
  }

  Expression parse_block_filters(bool first_has_bar) {
    Expression filters{.kind = Expression::kVariable, .line = tokens_.line(), .name = std::string(kCaptured)};
    if (!first_has_bar) filters = parse_filter(tokens_, std::move(filters));
    while (tokens_.accept("|")) filters = parse_filter(tokens_, std::move(filters));
    return filters;
  }

  void parse_set(Statement& statement) {
    statement.expressions.push_back(parse_target(tokens_));
    statement.kind = tokens_.accept("=") ? Statement::kSet : Statement::kSetBlock;
    if (statement.kind == Statement::kSet) return statement.expressions.push_back(parse_expressions(tokens_));
    statement.expressions.push_back(parse_block_filters(true));
    parse_body(statement, {"endset"});
  }

  void parse_filter_block(Statement& statement) {
    statement.kind = Statement::kFilterBlock;
    statement.expressions.push_back(parse_block_filters(false));
    parse_body(statement, {"endfilter"});
  }

  void parse_with(Statement& statement) {
    statement.kind = Statement::kWith;
    while (!tokens_.at(Token::kClose)) {
      if (!statement.expressions.empty()) tokens_.expect(",");
      statement.expressions.push_back(parse_target(tokens_));
      tokens_.expect("=");
      statement.expressions.push_back(parse_expression(tokens_));
    }
    parse_body(statement, {"endwith"});
  }

  // transformers' {% generation %} tag marks the assistant's text for training. Here it only opens a scope.
  void parse_generation(Statement& statement) {
    statement.kind = Statement::kWith;
    parse_body_of_function(statement, "endgeneration");
  }

  void parse_macro(Statement& statement) {
    statement.kind = Statement::kMacro;
    statement.signature.name = tokens_.expect(Token::kName, "the name of a macro");
    parse_parameters(statement.signature.parameters);
    parse_body_of_function(statement, "endmacro");
  }

  void parse_call_block(Statement& statement) {
    statement.kind = Statement::kCallBlock;
    statement.signature.name = "caller";
    if (tokens_.at("(")) parse_parameters(statement.signature.parameters);
    statement.expressions.push_back(parse_expression(tokens_));
    if (statement.expressions[0].kind != Expression::kCall)
      syntax_error(statement.line, "a call block needs a call");
    parse_body_of_function(statement, "endcall");
  }

  void parse_parameters(std::vector<Signature::Parameter>& parameters) {
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      if (!parameters.empty()) tokens_.expect(",");
      const bool needs_default = !parameters.empty() && parameters.back().fallback;
      parameters.push_back({tokens_.expect(Token::kName, "a parameter"), std::nullopt});
      if (needs_default && !tokens_.at("=")) tokens_.fail_expecting("a default value");
      if (tokens_.accept("=")) parameters.back().fallback = parse_expression(tokens_);
    }
  }

  void parse_body_of_function(Statement& statement, std::string_view end) {
    const size_t start = tokens_.position();
    const bool was_in_loop = std::exchange(in_loop_, false);
    parse_body(statement, {end});
    in_loop_ = was_in_loop;
    Signature& signature = statement.signature;
    const auto is_implied = [&](std::string_view name) {
      const auto mentions = [&](const Token& token) {
        return token.kind == Token::kName && token.text == name;
      };
      return std::ranges::any_of(tokens_.since(start), mentions) &&
             std::ranges::count(signature.parameters, name, &Signature::Parameter::name) == 0;
    };
    signature.takes_varargs = is_implied("varargs");
    signature.takes_kwargs = is_implied("kwargs");
    signature.takes_caller = is_implied("caller");
  }

  TokenStream tokens_;
  bool in_loop_ = false;
};

}  // namespace

Body parse(std::vector<Token> tokens) { return Parser(std::move(tokens)).parse_statements({}, 1); }

}  // namespace telquel::jinja
