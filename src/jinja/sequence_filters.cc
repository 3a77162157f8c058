#include <algorithm>
#include <charconv>

#include "jinja/access.h"
#include "jinja/arithmetic.h"
#include "jinja/characters.h"
#include "jinja/comparison.h"
#include "jinja/filters.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace telquel::jinja {
namespace {

Value generator(Items items) { return {std::move(items), Type::kGenerator}; }

// Looks up a filter's `attribute` argument in `item`. `path` is None for the item itself, an index, or names
// and indices joined by dots.
Value follow(Value item, const Value& path, const Value& fallback = {}) {
  if (path.is(Type::kNone)) return item;
  for (const Value& part :
       path.is(Type::kString) ? split(path.text(), Text("."), -1, Side::kLeft) : Items{path}) {
    const std::string_view name = part.is(Type::kString) ? part.view() : "";
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(name.begin(), name.end(), index);
    item = get_item(item, error == std::errc() && end == name.end() ? Value(int64_t{index}) : part);
    if (item.is(Type::kUndefined) && !fallback.is(Type::kNone)) item = fallback;
  }
  return item;
}

Value comparable(const Value& key, const Value& case_sensitive) {
  return key.is(Type::kString) && !case_sensitive.truthy() ? change_case(key.text(), Casing::kLower) : key;
}

template <class Key>
Items sorted_by(const Items& items, bool descending, const Key& key_of) {
  Vector<std::pair<Value, Value>> keyed;
  for (const Value& item : items) keyed.emplace_back(key_of(item), item);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return std::is_lt(descending ? order(b.first, a.first) : order(a.first, b.first));
  });
  Items result;
  for (auto& [key, item] : keyed) result.push_back(std::move(item));
  return result;
}

Value count(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  return length(value);
}

Value list(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  return value.is(Type::kList) ? value : iterate(value);
}

Value first(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  if (value.is_indexable()) return get_item(value, int64_t{0});
  const Items items = value.is(Type::kGenerator) ? value.take_from_generator(1) : iterate(value);
  return items.empty() ? Value::undefined("an empty sequence has no first item") : items.front();
}

Value last(const Value& value, const Arguments& arguments) {
  if (value.is(Type::kGenerator)) value.refuse_as("a list to take the last of");
  return get_item(list(value, arguments), int64_t{-1});
}

Value reverse(const Value& value, const Arguments& arguments) {
  if (value.is(Type::kString)) return get_slice(value, {}, {}, int64_t{-1});
  Items items = list(value, arguments).items();
  std::ranges::reverse(items);
  return {std::move(items), value.is(Type::kGenerator) ? Type::kList : Type::kGenerator};
}

Value items_of(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  return generator(value.is(Type::kUndefined) ? Items() : entries(value.dict()));
}

Value join_filter(const Value& value, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind({{"d", Text()}, {"attribute", Value()}});
  Items items = iterate(value);
  for (Value& item : items) item = str(follow(item, path));
  return join(items, str(separator).text());
}

Value map(const Value& value, const Arguments& arguments) {
  if (!value.truthy()) return generator({});
  Items items = iterate(value);
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind({{"attribute"}, {"default", Value()}});
    for (Value& item : items) item = follow(item, path, fallback);
  } else {
    const Arguments rest = arguments.after(1);
    for (Value& item : items) item = apply_filter(arguments.positional[0].view(), item, rest);
  }
  return generator(std::move(items));
}

template <bool Kept, bool ByAttribute>
Value select(const Value& value, const Arguments& arguments) {
  if (!value.truthy()) return generator({});
  const Arguments test = arguments.after(ByAttribute ? 1 : 0);
  const Arguments rest = test.after(test.positional.empty() ? 0 : 1);
  Items items = iterate(value);
  std::erase_if(items, [&](const Value& item) {
    const Value subject = ByAttribute ? follow(item, arguments.positional[0]) : item;
    return Kept != (test.positional.empty() ? subject.truthy()
                                            : apply_test(test.positional[0].view(), subject, rest));
  });
  return generator(std::move(items));
}

Value sort(const Value& value, const Arguments& arguments) {
  const auto given =
      arguments.bind({{"reverse", Value()}, {"case_sensitive", Value()}, {"attribute", Value()}});
  const Items paths =
      given[2].is(Type::kString) ? split(given[2].text(), Text(","), -1, Side::kLeft) : Items{given[2]};
  const Value& case_sensitive = given[1];
  return sorted_by(iterate(value), given[0].truthy(), [&](const Value& item) {
    Items keys;
    for (const Value& path : paths) keys.push_back(comparable(follow(item, path), case_sensitive));
    return Value(std::move(keys));
  });
}

Value sort_dict(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, by, descending] =
      arguments.bind({{"case_sensitive", Value()}, {"by", Text("key")}, {"reverse", Value()}});
  if (by.view() != "key" && by.view() != "value") refuse("dictsort sorts by key or by value");
  const size_t part = by.view() == "key" ? 0 : 1;
  return sorted_by(entries(value.dict()), descending.truthy(),
                   [&](const Value& entry) { return comparable(entry.items()[part], case_sensitive); });
}

Value unique(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind({{"case_sensitive", Value()}, {"attribute", Value()}});
  Dict seen;
  Items items;
  for (const Value& item : iterate(value)) {
    seen.set(comparable(follow(item, path), case_sensitive), {});
    if (seen.size() > items.size()) items.push_back(item);
  }
  return generator(std::move(items));
}

template <bool Largest>
Value extreme(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind({{"case_sensitive", Value()}, {"attribute", Value()}});
  const Items items = sorted_by(iterate(value), Largest, [&](const Value& item) {
    return comparable(follow(item, path), case_sensitive);
  });
  return items.empty() ? Value::undefined("an empty sequence has no extreme") : items.front();
}

Value sum(const Value& value, const Arguments& arguments) {
  auto [path, total] = arguments.bind({{"attribute", Value()}, {"start", int64_t{0}}});
  if (total.is(Type::kString)) refuse("strings are summed with join");
  for (const Value& item : iterate(value)) total = add(total, follow(item, path));
  return total;
}

Value batch(const Value& value, const Arguments& arguments) {
  const auto [count, fill] = arguments.bind({{"linecount"}, {"fill_with", Value()}});
  if (count.integer() < 1) unsupported("a batch of no items");
  const Value all = iterate(value);
  Items batches;
  for (int64_t at = 0; at < length(all); at += count.integer()) {
    Items items = get_slice(all, at, at + count.integer(), {}).items();
    while (!fill.is(Type::kNone) && std::ssize(items) < count.integer()) items.push_back(fill);
    batches.emplace_back(std::move(items));
  }
  return generator(std::move(batches));
}

}  // namespace

const Builtins& sequence_filters() {
  static const Builtins filters = {
      {"batch", batch},
      {"count", count},
      {"dictsort", sort_dict},
      {"first", first},
      {"items", items_of},
      {"join", join_filter},
      {"last", last},
      {"length", count},
      {"list", list},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"reverse", reverse},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  return filters;
}

}  // namespace telquel::jinja
