#include "jinja/access.h"
#include "jinja/evaluator.h"
#include "jinja/filters.h"
#include "jinja/methods.h"

namespace telquel::jinja {

using enum Expression::Kind;

Value Evaluator::evaluate(const Expression& expression, Scope& scope) {
  line_ = expression.line;
  const Sandbox::Level level;
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.kind) {
    case kConstant:
      return expression.constant;
    case kVariable:
      return look_up(expression, scope);
    case kList:
    case kTuple:
    case kDict:
      return build(expression, scope);
    case kNot:
      return Value::boolean(!operand(0).truthy());
    case kAnd:
    case kOr: {
      Value left = operand(0);
      return left.truthy() == (expression.kind == kOr) ? left : operand(1);
    }
    case kConditional:
      return operand(operand(1).truthy() ? 0 : 2);
    case kComparisons:
      return compare(expression, scope);
    case kCall:
      return call(expression, scope);
    default:
      return operate(expression, scope);
  }
}

Value Evaluator::look_up(const Expression& variable, Scope& scope) const {
  const Value* value = scope.find(variable.name);
  if (value == nullptr) value = variables_.find(variable.name);
  if (value == nullptr) value = globals_.find(variable.name);
  return value != nullptr ? *value : Value::undefined(quote(variable.name) + " is undefined");
}

// Evaluates the kinds of expression that need all their operands first, such as filters and arithmetic.
Value Evaluator::operate(const Expression& expression, Scope& scope) {
  if (expression.kind == kFilter || expression.kind == kTest) {
    const bool strict =
        std::exchange(strict_, strict_ && expression.name != "default" && expression.name != "defined");
    const Value value = evaluate(expression.operands[0], scope);
    strict_ = strict;
    const Arguments arguments = evaluate_arguments(expression, scope);
    if (expression.kind == kFilter) return apply_filter(expression.name, value, arguments);
    return Value::boolean(apply_test(expression.name, value, arguments));
  }
  std::array<Value, 4> values;
  for (size_t at = 0; at < expression.operands.size(); ++at)
    values.at(at) = evaluate(expression.operands[at], scope);
  line_ = expression.line;
  if (expression.kind == kAttribute || expression.kind == kItem) {
    Value found =
        expression.kind == kItem ? get_item(values[0], values[1]) : get_attribute(values[0], expression.name);
    if (strict_) found.require_defined();
    return found;
  }
  if (expression.kind == kSlice) return get_slice(values[0], values[1], values[2], values[3]);
  return expression.operation(values[0], values[1]);
}

Value Evaluator::build(const Expression& expression, Scope& scope) {
  Items items;
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand, scope));
  if (expression.kind != kDict)
    return {std::move(items), expression.kind == kList ? Type::kList : Type::kTuple};
  Dict dict;
  for (size_t at = 0; at < items.size(); at += 2) dict.set(items[at], items[at + 1]);
  return dict;
}

Value Evaluator::compare(const Expression& expression, Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (const Expression& comparison : std::span(expression.operands).subspan(1)) {
    Value right = evaluate(comparison.operands[0], scope);
    line_ = comparison.line;
    if (!comparison.operation(left, right).truthy()) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

// A method is called directly, without creating a bound-method object, which the Sandbox would keep until the
// rendering ends.
Value Evaluator::call(const Expression& expression, Scope& scope) {
  const Expression& callee = expression.operands[0];
  const bool is_attribute = callee.kind == kAttribute;
  Value target = evaluate(is_attribute ? callee.operands[0] : callee, scope);
  const Arguments arguments = evaluate_arguments(expression, scope);
  if (is_attribute) {
    if (const Builtin method = find_method(target, callee.name)) return method(target, arguments);
    target = get_attribute(target, callee.name);
  }
  return target.object().call(arguments);
}

Arguments Evaluator::evaluate_arguments(const Expression& call, Scope& scope) {
  Arguments arguments;
  const auto add_named = [&](const Value& name, Value value) {
    if (arguments.named.find(name.view()) != nullptr)
      refuse("the argument {} is given twice", quote(name.view()));
    arguments.named.set(name, std::move(value));
  };
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    const bool wrapped =
        argument.kind == kNamedArgument || argument.kind == kSpreadList || argument.kind == kSpreadDict;
    Value value = evaluate(wrapped ? argument.operands[0] : argument, scope);
    if (argument.kind == kNamedArgument) {
      add_named(Text(argument.name), std::move(value));
    } else if (argument.kind == kSpreadDict) {
      for (const auto& [name, item] : value.dict()) add_named(name, item);
    } else if (argument.kind == kSpreadList) {
      for (Value& item : iterate(value)) arguments.positional.push_back(std::move(item));
    } else {
      arguments.positional.push_back(std::move(value));
    }
  }
  line_ = call.line;
  return arguments;
}

}  // namespace telquel::jinja
