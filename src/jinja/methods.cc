#include "jinja/methods.h"

#include <algorithm>
#include <unordered_set>

#include "jinja/access.h"
#include "jinja/comparison.h"

namespace telquel::jinja {
namespace {

Value dict_get(const Value& self, const Arguments& arguments) {
  if (arguments.named.size() != 0) refuse("get() takes no named arguments");
  const auto [key, fallback] = arguments.bind({{"key"}, {"default", Value()}});
  const Value* found = self.dict().find(key);
  return found != nullptr ? *found : fallback;
}

Value dict_keys(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return {iterate(self), Type::kView};
}

Value dict_values(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  Items values;
  for (const Dict::Entry& entry : self.dict()) values.push_back(entry.second);
  return {std::move(values), Type::kView};
}

Value dict_items(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return {entries(self.dict()), Type::kView};
}

Value copy(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return self;
}

Value list_count(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only("value");
  return int64_t{std::ranges::count_if(self.items(), [&](const Value& item) { return equal(item, wanted); })};
}

Value list_index(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only("value");
  const auto found =
      std::ranges::find_if(self.items(), [&](const Value& item) { return equal(item, wanted); });
  if (found == self.items().end()) refuse("index() did not find the value in the list");
  return int64_t{found - self.items().begin()};
}

bool modifies(const Value& self, std::string_view name) {
  using Names = std::unordered_set<std::string_view>;
  static const Names of_dict = {"clear", "pop", "popitem", "setdefault", "update"};
  static const Names of_list = {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"};
  return (self.is(Type::kDict) && of_dict.contains(name)) || (self.is(Type::kList) && of_list.contains(name));
}

bool is_left_out(const Value& self, std::string_view name) {
  static const std::unordered_set<std::string_view> of_string = {
      "casefold", "encode", "expandtabs", "format_map", "isidentifier", "istitle", "maketrans", "translate"};
  return self.is(Type::kString) && of_string.contains(name);
}

}  // namespace

Builtin find_method(const Value& self, std::string_view name) {
  static const Builtins of_dict = {
      {"copy", copy}, {"get", dict_get}, {"items", dict_items}, {"keys", dict_keys}, {"values", dict_values}};
  static const Builtins of_list = {{"copy", copy}, {"count", list_count}, {"index", list_index}};
  if (!self.is(Type::kString) && !self.is(Type::kDict) && !self.is_indexable()) return nullptr;
  const Builtins& methods = self.is(Type::kString) ? string_methods()
                            : self.is(Type::kDict) ? of_dict
                                                   : of_list;
  const auto found = methods.find(name);
  if (found == methods.end()) return nullptr;
  if (self.is_markup()) unsupported(fmt::format("the method {} of a string marked as safe", quote(name)));
  return found->second;
}

std::optional<Value> bound_method(const Value& self, std::string_view name) {
  if (const Builtin method = find_method(self, name)) {
    return make_function([self, method](const Arguments& arguments) { return method(self, arguments); });
  }
  if (modifies(self, name)) {
    return Value::undefined(
        fmt::format("a template may not change a {} with {}", self.type_name(), quote(name)));
  }
  if (is_left_out(self, name)) unsupported(fmt::format("the string method {}", quote(name)));
  return std::nullopt;
}

}  // namespace telquel::jinja
