#include <algorithm>
#include <cmath>

#include "base/json/json.h"
#include "jinja/characters.h"
#include "jinja/comparison.h"
#include "jinja/json.h"
#include "jinja/printing.h"

namespace telquel::jinja {
namespace {

std::string scalar(const Value& value) {
  if (value.is(Type::kNone)) return "null";
  if (value.is(Type::kBool)) return value.truthy() ? "true" : "false";
  if (value.is(Type::kInt)) return std::to_string(value.integer());
  if (value.is(Type::kBigInt)) return std::string(value.digits());
  if (!value.is(Type::kFloat)) value.refuse_as("a value that JSON can hold");
  if (std::isnan(value.number())) return "NaN";
  if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
  return float_repr(value.number());
}

class Writer {
 public:
  Writer(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    Sandbox::spend(2);
    if (value.is(Type::kString)) {
      write_string(value.text());
    } else if (value.is(Type::kDict)) {
      write_dict(value.dict());
    } else if (value.is(Type::kList) || value.is(Type::kTuple)) {
      write_each(value.items(), "[", "]", [&](const Value& item) { write(item); });
    } else {
      out_.append(scalar(value));
    }
  }

 private:
  void write_string(const Text& text) {
    out_.append("\"");
    size_t copied = 0;
    for_each_character(text.view(), [&](const Character& c) {
      if (c.code >= ' ' && c.code != '"' && c.code != '\\' && (c.code <= '~' || !style_.ensure_ascii)) return;
      out_.append(text, std::exchange(copied, c.end), c.begin);
      out_.append(json_escape(c.code), text.origin_at(c.begin));
    });
    out_.append(text, copied, text.size());
    out_.append("\"");
  }

  void write_dict(const Dict& dict) {
    Vector<Dict::Entry> entries(dict.begin(), dict.end());
    if (style_.sort_keys) {
      std::ranges::stable_sort(
          entries, [](const auto& a, const auto& b) { return std::is_lt(order(a.first, b.first)); });
    }
    write_each(entries, "{", "}", [&](const Dict::Entry& entry) {
      write(entry.first.is(Type::kString) ? entry.first : Text(scalar(entry.first)));
      out_.append(style_.key_separator);
      write(entry.second);
    });
  }

  template <class Item, class Write>
  void write_each(const Vector<Item>& items, std::string_view open, std::string_view close,
                  const Write& write_item) {
    out_.append(open);
    ++depth_;
    for (const Item& item : items) {
      if (&item != items.data()) out_.append(style_.item_separator);
      start_line();
      write_item(item);
    }
    --depth_;
    if (!items.empty()) start_line();
    out_.append(close);
  }

  void start_line() {
    if (!style_.indent) return;
    Sandbox::spend(depth_);
    out_.append("\n");
    for (int level = 0; level < depth_; ++level) out_.append(*style_.indent);
  }

  Text& out_;
  const JsonStyle& style_;
  int depth_ = 0;
};

}  // namespace

Text to_json(const Value& value, const JsonStyle& style) {
  Text out;
  Writer(out, style).write(value);
  return out;
}

}  // namespace telquel::jinja
