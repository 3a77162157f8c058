#include "jinja/comparison.h"

#include <algorithm>

#include "jinja/strings.h"

namespace telquel::jinja {
namespace {

std::partial_ordering order_numbers(const Value& left, const Value& right) {
  if (left.is_integral() && right.is_integral()) return left.integer() <=> right.integer();
  return left.number() <=> right.number();
}

std::strong_ordering order_strings(std::string_view left, std::string_view right) {
  Sandbox::spend_on_bytes(std::min(left.size(), right.size()));
  return left <=> right;
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  Sandbox::spend(1);
  if (left.is_number() && right.is_number()) return std::is_eq(order_numbers(left, right));
  if (left.type() != right.type()) return false;
  if (left.is(Type::kUndefined) || left.same_as(right)) return true;
  if (left.is(Type::kBigInt)) return std::is_eq(order_strings(left.digits(), right.digits()));
  if (left.is(Type::kString)) return std::is_eq(order_strings(left.view(), right.view()));
  if (left.is(Type::kDict)) return equal_dicts(left.dict(), right.dict());
  if (left.is(Type::kView)) unsupported("comparing dict views");
  return left.is_indexable() && std::ranges::equal(left.items(), right.items(), equal);
}

std::partial_ordering order(const Value& left, const Value& right) {
  Sandbox::spend(1);
  if (left.is_number()) return order_numbers(left, right);
  if (left.is(Type::kString)) return order_strings(left.view(), right.view());
  if (!left.is(Type::kList) && !left.is(Type::kTuple)) left.refuse_as("a value that has an order");
  if (left.type() != right.type()) right.refuse_as(fmt::format("another {}", left.type_name()));
  const auto [first, second] = std::ranges::mismatch(left.items(), right.items(), equal);
  if (first != left.items().end() && second != right.items().end()) return order(*first, *second);
  return left.items().size() <=> right.items().size();
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Type::kUndefined)) return false;
  if (container.is(Type::kString)) return find(container.view(), item.view()) != kNowhere;
  if (container.is(Type::kDict)) return container.dict().find(item) != nullptr;
  if (container.is(Type::kGenerator)) {
    for (Items next; !(next = container.take_from_generator(1)).empty();) {
      if (equal(next[0], item)) return true;
    }
    return false;
  }
  return std::ranges::any_of(container.items(), [&](const Value& other) { return equal(other, item); });
}

size_t hash_of(const Value& key) {
  Sandbox::spend(1);
  if (key.is(Type::kString)) return hash_of(key.view());
  if (key.is_number()) return std::hash<double>()(key.number());
  if (key.is(Type::kList) || key.is(Type::kDict)) refuse("a {} cannot be a key", key.type_name());
  size_t hash = 0;
  if (key.is(Type::kTuple)) {
    for (const Value& item : key.items()) hash = hash * 31 + hash_of(item);
  }
  return hash;
}

size_t hash_of(std::string_view key) {
  Sandbox::spend(key.size() / 64);
  return std::hash<std::string_view>()(key);
}

}  // namespace telquel::jinja
