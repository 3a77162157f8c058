#include "jinja/value.h"

#include <algorithm>
#include <array>

#include "jinja/comparison.h"

namespace telquel::jinja {

struct Value::Sequence {
  Items items;
  size_t taken = 0;  // for a generator, the number of items consumed so far
};

Value::Value(Text text) : type_(Type::kString), content_(make_metered<Text>(std::move(text))) {}

Value::Value(Items items, Type type) : type_(type) {
  Sandbox::spend(items.size() / 4);
  for (const Value& item : items) hold(item);
  content_ = make_metered<Sequence>(Sequence{std::move(items)});
}

Value::Value(Dict dict) : type_(Type::kDict) {
  for (const auto& [key, value] : dict) {
    hold(key);
    hold(value);
  }
  content_ = make_metered<Dict>(std::move(dict));
}

void Value::hold(const Value& child) {
  if (child.depth_ >= kDeepestValue) refuse("a value is nested more than {} levels deep", kDeepestValue);
  depth_ = std::max(depth_, child.depth_ + 1);
}

Value Value::boolean(bool flag) {
  Value value(int64_t{flag});
  value.type_ = Type::kBool;
  return value;
}

Value Value::big_int(std::string_view digits) {
  Value value{Text(digits)};
  value.type_ = Type::kBigInt;
  return value;
}

Value Value::undefined(std::string_view reason) {
  Value value{Text(reason)};
  value.type_ = Type::kUndefined;
  return value;
}

Value Value::markup(Text text) {
  Value value(std::move(text));
  value.markup_ = true;
  return value;
}

std::string_view Value::type_name() const {
  constexpr std::array<std::string_view, 13> kNames = {"undefined", "none",      "bool", "int",   "int",
                                                       "float",     "str",       "list", "tuple", "range",
                                                       "dict view", "generator", "dict"};
  return is(Type::kObject) ? object().type_name() : kNames.at(static_cast<size_t>(type_));
}

bool Value::truthy() const {
  if (is(Type::kUndefined) || is(Type::kNone)) return false;
  if (is_number()) return number() != 0;
  if (is(Type::kString)) return !text().empty();
  if (is(Type::kDict)) return dict().size() != 0;
  return !has_items() || is(Type::kGenerator) || !items().empty();
}

int64_t Value::integer() const {
  if (!is_integral()) refuse_as("an integer");
  return std::get<int64_t>(content_);
}

double Value::number() const {
  if (!is_number()) refuse_as("a number");
  return is(Type::kFloat) ? std::get<double>(content_) : static_cast<double>(integer());
}

const Text& Value::text() const {
  if (!is(Type::kString)) refuse_as("a string");
  return stored_text();
}

const Items& Value::items() const {
  if (!has_items()) refuse_as("a list");
  return std::get<std::shared_ptr<Sequence>>(content_)->items;
}

const Dict& Value::dict() const {
  if (!is(Type::kDict)) refuse_as("a mapping");
  return *std::get<std::shared_ptr<const Dict>>(content_);
}

Object& Value::object() const {
  if (!is(Type::kObject)) refuse_as("a function, a macro or a namespace");
  return *std::get<Object*>(content_);
}

std::string_view Value::digits() const { return stored_text().view(); }

Items Value::take_from_generator(size_t count) const {
  Sequence& sequence = *std::get<std::shared_ptr<Sequence>>(content_);
  const auto rest = std::span(sequence.items).subspan(sequence.taken);
  const auto taken = rest.first(std::min(count, rest.size()));
  sequence.taken += taken.size();
  return {taken.begin(), taken.end()};
}

void Value::require_defined() const {
  if (is(Type::kUndefined)) refuse("{}", stored_text().view());
}

void Value::refuse_as(std::string_view expected) const {
  require_defined();
  if (is(Type::kBigInt)) unsupported("computing with an integer beyond 64 bits");
  refuse("expected {}, but got {}", expected, type_name());
}

template <class Matches>
size_t Dict::position(size_t hash, const Matches& matches) const {
  for (auto [at, last] = positions_.equal_range(hash); at != last; ++at) {
    if (matches(entries_[at->second].first)) return at->second;
  }
  return size();
}

const Value* Dict::find(const Value& key) const {
  const size_t at = position(hash_of(key), [&](const Value& other) { return equal(key, other); });
  return at == size() ? nullptr : &entries_[at].second;
}

const Value* Dict::find(std::string_view key) const {
  const size_t at = position(
      hash_of(key), [&](const Value& other) { return other.is(Type::kString) && other.view() == key; });
  return at == size() ? nullptr : &entries_[at].second;
}

void Dict::set(Value key, Value value) {
  const size_t hash = hash_of(key);
  const size_t at = position(hash, [&](const Value& other) { return equal(key, other); });
  if (at < size()) {
    entries_[at].second = std::move(value);
  } else {
    entries_.emplace_back(std::move(key), std::move(value));
    positions_.emplace(hash, at);
  }
}

Value Object::attribute(std::string_view name) { return missing(type_name(), name); }

Value Object::call(const Arguments&) { refuse("a {} cannot be called", type_name()); }

Value missing(std::string_view owner, std::string_view name) {
  return Value::undefined(fmt::format("this {} has no {}", owner, quote(name)));
}

Value make_pair(Value first, Value second) {
  return {Items{std::move(first), std::move(second)}, Type::kTuple};
}

}  // namespace telquel::jinja
