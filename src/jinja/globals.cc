#include "jinja/globals.h"

#include "base/os/local_time.h"
#include "base/utf8.h"
#include "jinja/access.h"
#include "jinja/arguments.h"
#include "jinja/printing.h"

namespace telquel::jinja {
namespace {

constexpr size_t kLongestRange = 100'000;  // as in Jinja's sandbox
constexpr size_t kLongestComplaint = 1000;

class Namespace : public Object {
 public:
  std::string_view type_name() const override { return "namespace"; }

  Value attribute(std::string_view name) override {
    const Value* value = attributes_.find(name);
    return value != nullptr ? *value : Object::attribute(name);
  }

  void set(std::string_view name, Value value) {
    if (name.starts_with('_'))
      refuse("a namespace may not hold {}, which starts with an underscore", quote(name));
    attributes_.set(name, std::move(value));
  }

 private:
  Dict attributes_;
};

class Cycler : public Object {
 public:
  explicit Cycler(Items items) : items_(std::move(items)) {}

  std::string_view type_name() const override { return "cycler"; }

  Value attribute(std::string_view name) override {
    if (name == "current") return items_[at_];
    if (name == "next")
      return make_function(
          [this](const Arguments&) { return items_[std::exchange(at_, (at_ + 1) % items_.size())]; });
    if (name != "reset") return Object::attribute(name);
    return make_function([this](const Arguments&) {
      at_ = 0;
      return Value();
    });
  }

 private:
  Items items_;
  size_t at_ = 0;
};

Value make_dict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) refuse("a dict is made from at most one positional argument");
  Dict dict;
  for (const Value& source : arguments.positional) {
    source.require_defined();
    for (const Value& entry : source.is(Type::kDict) ? entries(source.dict()) : iterate(source)) {
      const Items pair = iterate(entry);
      if (pair.size() != 2) refuse("a dict is made from pairs");
      dict.set(pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) dict.set(name, value);
  return dict;
}

Value make_namespace(const Arguments& arguments) {
  auto* result = Sandbox::make<Namespace>();
  const Value attributes = make_dict(arguments);
  for (const auto& [name, value] : attributes.dict()) result->set(name.view(), value);
  return result;
}

Value make_range(const Arguments& arguments) {
  const auto [first, second, step] = arguments.bind({{"stop"}, {"", Value()}, {"", int64_t{1}}});
  const bool from_zero = arguments.positional.size() < 2;
  const int64_t stop = (from_zero ? first : second).integer();
  if (step.integer() == 0) refuse("the step of a range cannot be zero");
  Items items;
  for (int64_t at = from_zero ? 0 : first.integer(); step.integer() > 0 ? at < stop : at > stop;) {
    if (items.size() == kLongestRange) refuse("a range may have at most {} items", kLongestRange);
    items.emplace_back(at);
    if (__builtin_add_overflow(at, step.integer(), &at)) break;
  }
  return {std::move(items), Type::kRange};
}

Value make_cycler(const Arguments& arguments) {
  if (arguments.positional.empty()) refuse("a cycler needs an item");
  return Sandbox::make<Cycler>(arguments.positional);
}

Value make_joiner(const Arguments& arguments) {
  return make_function(
      [separator = arguments.bind({{"sep", Text(", ")}})[0], used = false](const Arguments&) mutable {
        return std::exchange(used, true) ? separator : Text();
      });
}

Value raise_exception(const Arguments& arguments) {
  refuse("the template refuses: {}",
         escape_controls(str(arguments.only("message")).view().substr(0, kLongestComplaint)));
}

Value strftime_now(const Arguments& arguments) {
  const Value format = arguments.only("format");
  Sandbox::spend(100 + format.text().size());
  return Text(format_local_time(format.view()),
              format.text().data().empty() ? Origin::kTemplate : Origin::kData);
}

}  // namespace

Dict make_globals() {
  Dict globals;
  globals.set("cycler", make_function(make_cycler));
  globals.set("dict", make_function(make_dict));
  globals.set("joiner", make_function(make_joiner));
  globals.set("lipsum", make_function([](const Arguments&) -> Value { unsupported("the function lipsum"); }));
  globals.set("namespace", make_function(make_namespace));
  globals.set("raise_exception", make_function(raise_exception));
  globals.set("range", make_function(make_range));
  globals.set("strftime_now", make_function(strftime_now));
  return globals;
}

void set_in_namespace(const Value& target, std::string_view name, Value value) {
  auto* attributes = target.is(Type::kObject) ? dynamic_cast<Namespace*>(&target.object()) : nullptr;
  if (attributes == nullptr) target.refuse_as("a namespace to set an attribute of");
  attributes->set(name, std::move(value));
}

}  // namespace telquel::jinja
