#include "jinja/arguments.h"

#include <algorithm>

namespace telquel::jinja {
namespace {

class Function : public Object {
 public:
  explicit Function(std::function<Value(const Arguments&)> body) : body_(std::move(body)) {}

  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override { return body_(arguments); }

 private:
  std::function<Value(const Arguments&)> body_;
};

}  // namespace

void Arguments::bind_to(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    refuse("{} arguments are given where at most {} are taken", positional.size(), parameters.size());
  }
  const auto rest = parameters.subspan(positional.size());
  for (const auto& [name, value] : named) {
    if (std::ranges::find(rest, name.view(), &Parameter::name) == rest.end()) {
      refuse("the argument {} is unknown, or given twice", quote(name.view()));
    }
  }
  for (size_t at = 0; at < parameters.size(); ++at) {
    const Value* given = at < positional.size() ? &positional[at] : named.find(parameters[at].name);
    if (given == nullptr && !parameters[at].fallback)
      refuse("the argument {} is missing", quote(parameters[at].name));
    values[at] = given != nullptr ? *given : *parameters[at].fallback;
  }
}

Arguments Arguments::after(size_t skipped) const {
  if (positional.size() < skipped) refuse("an argument is missing");
  return {Items(positional.begin() + static_cast<ptrdiff_t>(skipped), positional.end()), named};
}

Value make_function(std::function<Value(const Arguments&)> body) {
  return Sandbox::make<Function>(std::move(body));
}

}  // namespace telquel::jinja
