#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "jinja/value.h"

namespace telquel::jinja {

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback = std::nullopt;  // the default value; without one, the argument is required
};

struct Arguments {
  Items positional;
  Dict named;

  // Binds the arguments to a function's parameters as Python does, and throws if any is missing or left over:
  //   const auto [width, fill] = arguments.bind({{"width"}, {"fill", Text(" ")}});
  template <size_t Count>
  std::array<Value, Count> bind(const Parameter (&parameters)[Count]) const {
    std::array<Value, Count> values;
    bind_to(parameters, values);
    return values;
  }
  Value only(std::string_view name) const { return bind({{name}})[0]; }
  void expect_none() const { bind_to({}, {}); }

  Arguments after(size_t skipped) const;

 private:
  void bind_to(std::span<const Parameter> parameters, std::span<Value> values) const;
};

// The implementation of a built-in filter or method.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);
using Builtins = std::unordered_map<std::string_view, Builtin>;

Value make_function(std::function<Value(const Arguments&)> body);

}  // namespace telquel::jinja
