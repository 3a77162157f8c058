#include "jinja/loop.h"

#include <limits>

#include "jinja/comparison.h"

namespace telquel::jinja {

std::optional<Value> Loop::next() {
  if (!has_item(index_ + 1)) return std::nullopt;
  return plan().items[++index_];
}

void Loop::finish() { plan_.reset(); }

Loop::Plan& Loop::plan() const {
  if (!plan_) unsupported("using a loop after its end");
  return *plan_;
}

bool Loop::has_item(int64_t index) {
  Plan& source = plan();
  if (!source.condition) accepted_ = tested_ = std::ssize(source.items);
  while (accepted_ <= index && tested_ < std::ssize(source.items)) {
    Value item = source.items[tested_++];
    if (source.condition(item)) source.items[accepted_++] = std::move(item);
  }
  return index >= 0 && index < accepted_;
}

int64_t Loop::length() {
  has_item(std::numeric_limits<int64_t>::max());
  return accepted_;
}

Value Loop::attribute(std::string_view name) {
  if (name == "index0") return index_;
  if (name == "index") return index_ + 1;
  if (name == "first") return Value::boolean(index_ == 0);
  if (name == "last") return Value::boolean(!has_item(index_ + 1));
  if (name == "length") return length();
  if (name == "revindex0") return length() - index_ - 1;
  if (name == "revindex") return length() - index_;
  if (name == "depth0") return depth_;
  if (name == "depth") return depth_ + 1;
  if (name == "previtem" && has_item(index_ - 1)) return plan().items[index_ - 1];
  if (name == "nextitem" && has_item(index_ + 1)) return plan().items[index_ + 1];
  if (name == "cycle") return make_function([this](const Arguments& arguments) { return cycle(arguments); });
  if (name == "changed")
    return make_function([this](const Arguments& arguments) { return changed(arguments); });
  return Object::attribute(name);
}

Value Loop::call(const Arguments& arguments) {
  if (!plan().recurse) refuse("only a loop that is marked as recursive can be called");
  return plan().recurse(arguments.only("iterable"));
}

Value Loop::cycle(const Arguments& arguments) const {
  if (arguments.positional.empty()) refuse("loop.cycle() needs an item");
  return arguments.positional[index_ % std::ssize(arguments.positional)];
}

Value Loop::changed(const Arguments& arguments) {
  const Value previous = std::exchange(last_seen_, Value(arguments.positional));
  return Value::boolean(!equal(previous, last_seen_));
}

}  // namespace telquel::jinja
