// How a JSON value is checked and stored, for each type of field in the table of options.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>

#include "api/option_table.h"
#include "base/error.h"
#include "base/parse.h"

namespace telquel {
namespace {

// Returns the index of the value among `words`.
size_t read_choice(const JsonCursor& value, const std::vector<std::string_view>& words) {
  const auto found = std::ranges::find(words, value.text());
  if (found != words.end()) return found - words.begin();
  value.reject(
      fmt::format("must be {} or {}", fmt::join(words.begin(), words.end() - 1, ", "), words.back()));
}

struct FieldWriter {
  const JsonCursor& value;
  Option::Range range;

  void operator()(bool* field) const { *field = value.flag_or(*field); }

  template <std::signed_integral Integer>
  void operator()(Integer* field) const {
    constexpr Integer kLargest = std::numeric_limits<Integer>::max();
    const int64_t most =
        range.most < static_cast<double>(kLargest) ? static_cast<int64_t>(range.most) : kLargest;
    const std::optional<int64_t> number = value.integer(static_cast<int64_t>(range.least), most);
    if (!number) value.reject("must be a whole number");
    *field = static_cast<Integer>(*number);
  }

  void operator()(uint64_t* field) const {
    const std::optional<uint64_t> number = value.value().as<uint64_t>();
    if (!number) value.reject(fmt::format("must be a whole number from 0 to {}", UINT64_MAX));
    *field = *number;
  }

  void operator()(double* field) const {
    const double number = value.value().as<double>().value_or(NAN);
    if (number >= range.least && number <= range.most) {
      *field = number;
    } else if (range.most == Option::Range().most) {
      value.reject(fmt::format("must be a finite number of {} or more", range.least));
    } else {
      value.reject(fmt::format("must be a number from {} to {}", range.least, range.most));
    }
  }

  template <class Number>
  void operator()(std::optional<Number>* field) const {
    Number number{};
    (*this)(&number);
    *field = number;
  }

  void operator()(std::string* field) const {
    *field = value.text();
    if (field->find('\0') != std::string::npos) value.reject("must not hold a zero byte");
  }

  void operator()(Option::Choice field) const {
    const std::vector<std::string_view> words = split(field.words, "|");
    *field.target = words[read_choice(value, words)];
  }

  void operator()(Option::JsonText field) const {
    *field.target = value.is(Json::Kind::kString) ? value.text() : value.object().dump();
  }

  void operator()(Precision* field) const {
    constexpr std::array kPrecisions{Precision::kAuto, Precision::kF32, Precision::kInt8};
    *field = kPrecisions[read_choice(value, {"auto", "f32", "int8"})];
  }

  template <std::signed_integral Integer>
  void operator()(std::vector<Integer>* field) const {
    for (const JsonCursor& item : value.items()) FieldWriter{item, range}(&field->emplace_back());
  }

  // A single string stands for a list of one.
  void operator()(std::vector<std::string>* field) const {
    for (const JsonCursor& item : value.is(Json::Kind::kString) ? std::vector{value} : value.items()) {
      if (field->emplace_back(item.text()).empty()) item.reject("must not be empty");
    }
  }

  // A bias of minus infinity bans a token. JSON has no infinity, so `false` is accepted in its place.
  void operator()(Option::LogitBias* field) const {
    for (const auto& [key, bias] : value.members()) {
      const std::optional<TokenId> id = parse_number<TokenId>(key);
      if (!id) value.reject(fmt::format("must map token ids to numbers, and {} is no id", quote(key)));
      const bool is_false = bias.is(Json::Kind::kBoolean) && !bias.flag_or(true);
      double amount = -INFINITY;
      if (!is_false && bias.value().as<double>() != amount)
        amount = bias.number(range.least, range.most).value_or(0);
      field->emplace_back(*id, amount);
    }
  }

  void operator()(Option::Overrides* field) const {
    for (const auto& [key, member] : value.members()) field->emplace_back(key, member.value().dump());
  }
};

}  // namespace

void Option::set(const JsonCursor& value) const { std::visit(FieldWriter{value, range}, field); }

}  // namespace telquel
