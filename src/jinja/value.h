#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>

#include "jinja/text.h"

namespace telquel::jinja {

class Dict;
class Value;
struct Arguments;

using Items = Vector<Value>;

// Python's types, and Jinja's Undefined.
enum class Type : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kBigInt,  // beyond 64 bits; can be read from JSON and printed, but has no arithmetic
  kFloat,
  kString,
  kList,
  kTuple,
  kRange,
  kView,       // a dict view, from keys(), values() or items()
  kGenerator,  // always truthy, has no length, and can be iterated only once
  kDict,
  kObject,
};

// A template value of any Type. Immutable, and cheap to copy.
class Value {
 public:
  Value() = default;  // None
  Value(int64_t number) : type_(Type::kInt), content_(number) {}
  Value(double number) : type_(Type::kFloat), content_(number) {}
  Value(Text text);
  Value(Items items, Type type = Type::kList);
  Value(Dict dict);
  Value(Object* object) : type_(Type::kObject), content_(object) {}
  Value(std::same_as<bool> auto) = delete;  // a bool would silently become an integer; use boolean()

  static Value boolean(bool flag);
  static Value big_int(std::string_view digits);
  static Value undefined(std::string_view reason);  // `reason` is the error message if the value is used
  static Value markup(Text text);                   // a string marked as safe HTML

  Type type() const { return type_; }
  std::string_view type_name() const;
  bool is(Type type) const { return type_ == type; }
  bool is_integral() const { return is(Type::kInt) || is(Type::kBool); }
  bool is_number() const { return is_integral() || is(Type::kFloat); }
  bool is_indexable() const { return type_ >= Type::kList && type_ <= Type::kRange; }
  bool has_items() const { return type_ >= Type::kList && type_ <= Type::kGenerator; }
  bool is_markup() const { return markup_; }
  bool truthy() const;

  // Each accessor throws if the value has another type.
  int64_t integer() const;
  double number() const;
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  const Items& items() const;
  const Dict& dict() const;
  Object& object() const;

  std::string_view digits() const;                // of a kBigInt
  Items take_from_generator(size_t count) const;  // consumes up to `count` items
  bool same_as(const Value& other) const { return type_ == other.type_ && content_ == other.content_; }

  void require_defined() const;
  [[noreturn]] void refuse_as(std::string_view expected) const;

 private:
  struct Sequence;

  const Text& stored_text() const { return *std::get<std::shared_ptr<const Text>>(content_); }
  void hold(const Value& child);

  Type type_ = Type::kNone;
  bool markup_ = false;
  int depth_ = 0;
  std::variant<int64_t, double, std::shared_ptr<const Text>, std::shared_ptr<Sequence>,
               std::shared_ptr<const Dict>, Object*>
      content_;
};

// A Python dict, which keeps its keys in insertion order.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;
  void set(Value key, Value value);
  void set(std::string_view key, Value value) { set(Text(key), std::move(value)); }

  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  template <class Matches>
  size_t position(size_t hash, const Matches& matches) const;

  Vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t, std::hash<size_t>, std::equal_to<>,
                          Metered<std::pair<const size_t, size_t>>>
      positions_;  // indices into entries_, keyed by the hash of the key
};

// The base class of values with state or behaviour: a namespace, a loop, a macro or a function. Create one
// with Sandbox::make.
class Object {
 public:
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual Value attribute(std::string_view name);
  virtual bool is_callable() const { return false; }
  virtual Value call(const Arguments& arguments);
};

// Returns the Undefined value for a failed lookup of `name`. `owner` is the type name of the value searched.
Value missing(std::string_view owner, std::string_view name);

Value make_pair(Value first, Value second);

}  // namespace telquel::jinja
