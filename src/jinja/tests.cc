#include "jinja/access.h"
#include "jinja/arithmetic.h"
#include "jinja/comparison.h"
#include "jinja/filters.h"
#include "jinja/methods.h"
#include "jinja/printing.h"

namespace telquel::jinja {
namespace {

using Property = bool (*)(const Value&);
using Relation = bool (*)(const Value&, const Value&);

template <Type... Types>
bool is_one_of(const Value& value) {
  return (value.is(Types) || ...);
}

bool leaves(const Value& value, const Value& divisor, int64_t remainder) {
  return equal(modulo(value, divisor), remainder);
}

bool asks(const Value& value, std::string_view method) {
  return string_methods().at(method)(str(value), {}).truthy();
}

bool is_test(std::string_view name);

const std::unordered_map<std::string_view, Property>& properties() {
  using enum Type;
  static const std::unordered_map<std::string_view, Property> tests = {
      {"boolean", is_one_of<kBool>},
      {"callable",
       [](const Value& v) { return v.is(kUndefined) || (v.is(kObject) && v.object().is_callable()); }},
      {"defined", [](const Value& v) { return !v.is(kUndefined); }},
      {"escaped", [](const Value& v) { return v.is_markup(); }},
      {"even", [](const Value& v) { return leaves(v, int64_t{2}, 0); }},
      {"false", [](const Value& v) { return v.is(kBool) && !v.truthy(); }},
      {"filter", [](const Value& v) { return v.is(kString) && is_filter(v.view()); }},
      {"float", is_one_of<kFloat>},
      {"integer", is_one_of<kInt, kBigInt>},
      {"iterable", is_iterable},
      {"lower", [](const Value& v) { return asks(v, "islower"); }},
      {"mapping", is_one_of<kDict>},
      {"none", is_one_of<kNone>},
      {"number", is_one_of<kBool, kInt, kBigInt, kFloat>},
      {"odd", [](const Value& v) { return leaves(v, int64_t{2}, 1); }},
      {"sequence", is_one_of<kUndefined, kString, kList, kTuple, kRange, kDict>},
      {"string", is_one_of<kString>},
      {"test", [](const Value& v) { return v.is(kString) && is_test(v.view()); }},
      {"true", [](const Value& v) { return v.is(kBool) && v.truthy(); }},
      {"undefined", is_one_of<kUndefined>},
      {"upper", [](const Value& v) { return asks(v, "isupper"); }},
  };
  return tests;
}

template <bool (*Holds)(std::partial_ordering)>
bool ordered(const Value& left, const Value& right) {
  return Holds(order(left, right));
}

bool is_less(std::partial_ordering result) { return std::is_lt(result); }
bool is_at_most(std::partial_ordering result) { return std::is_lteq(result); }
bool is_greater(std::partial_ordering result) { return std::is_gt(result); }
bool is_at_least(std::partial_ordering result) { return std::is_gteq(result); }
bool differs(const Value& left, const Value& right) { return !equal(left, right); }

const std::unordered_map<std::string_view, Relation>& relations() {
  static const std::unordered_map<std::string_view, Relation> tests = {
      {"==", equal},
      {"eq", equal},
      {"equalto", equal},
      {"!=", differs},
      {"ne", differs},
      {"<", ordered<is_less>},
      {"lt", ordered<is_less>},
      {"lessthan", ordered<is_less>},
      {"<=", ordered<is_at_most>},
      {"le", ordered<is_at_most>},
      {">", ordered<is_greater>},
      {"gt", ordered<is_greater>},
      {"greaterthan", ordered<is_greater>},
      {">=", ordered<is_at_least>},
      {"ge", ordered<is_at_least>},
      {"divisibleby", [](const Value& a, const Value& b) { return leaves(a, b, 0); }},
      {"in", [](const Value& a, const Value& b) { return contains(b, a); }},
      {"sameas", [](const Value& a, const Value& b) { return a.same_as(b); }},
  };
  return tests;
}

bool is_test(std::string_view name) { return properties().contains(name) || relations().contains(name); }

}  // namespace

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  Sandbox::spend(1);
  if (const auto found = properties().find(name); found != properties().end()) {
    arguments.expect_none();
    return found->second(value);
  }
  const auto found = relations().find(name);
  if (found == relations().end()) unsupported(fmt::format("the test {}", quote(name)));
  return found->second(value, arguments.only("other"));
}

}  // namespace telquel::jinja
