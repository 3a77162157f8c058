#include "fuzz/mutator.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>

namespace telquel::fuzz {
namespace {

// clang-format off
constexpr std::array kNumbers = {
    "0", "1", "2", "3", "4", "5", "7", "8", "16", "31", "32", "64", "65", "128", "255", "1024", "65536", "16777215",
    "1073741824", "2147483647", "2147483648", "4294967296", "9007199254740992", "9223372036854775807",
    "18446744073709551615", "100000000000000000000", "-1", "-2", "-2147483648", "-9223372036854775808", "-0.0",
    "0.5", "1.0000001", "1e-45", "1e-320", "9e37", "1e308", "-1e308", "1e999"};
constexpr std::array kOtherValues = {
    "null", "true", "false", "true", "false", "[]", "{}", "[[]]", "[null]", "NaN", R"("")", R"(" ")", R"("\u0000")",
    R"("\n\u001b[0m")", R"("é日🙂")", R"("\ud800")", R"("<script>")", R"("ff")", R"("00")", R"("807f")"};
constexpr std::array<uint64_t, 12> kIntegers = {
    0, 1, 2, 3, 64, 0xFF, 0x10000, INT32_MAX, 0x80000000, UINT32_MAX, INT64_MAX, UINT64_MAX};
// clang-format on

constexpr size_t kMostRemembered = 4096;
constexpr size_t kLongestRemembered = 400;

bool is_in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

size_t end_of_string(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"' && text[at] != '\n'; ++at) at += text[at] == '\\' ? 1 : 0;
  return std::min(at + 1, text.size());
}

size_t end_of_value(std::string_view text, size_t at) {
  for (int depth = 0; at < text.size();) {
    const char c = text[at];
    if (depth == 0 && std::string_view(",:]})\n").find(c) != std::string_view::npos) break;
    if (c == '[' || c == '{' || c == '(') ++depth;
    if (c == ']' || c == '}' || c == ')') --depth;
    at = c == '"' ? end_of_string(text, at) : at + 1;
  }
  return at;
}

size_t skip_space(std::string_view text, size_t at) {
  return std::min(text.find_first_not_of(" \n", at), text.size());
}

// Sizes must agree across a config and its tensors.
void replace_everywhere(std::string& text, const std::string& number, std::string_view other) {
  for (size_t at = 1; (at = text.find(number, at)) != std::string::npos; ++at) {
    const auto continues = [](char c) { return is_in_word(c) || c == '.'; };
    if (continues(text[at - 1]) || continues(text[at + number.size()])) continue;
    text.replace(at, number.size(), other);
    at += other.size();
  }
}

}  // namespace

Mutator::Mutator(std::vector<std::string> words, Bytewise bytewise)
    : words_(std::move(words)), bytewise_(bytewise) {}

std::vector<Mutator::Part> Mutator::parts_of(std::string_view text) {
  std::vector<Part> parts;
  for (size_t at = 0; at < text.size(); at = text[at] == '"' ? end_of_string(text, at) : at + 1) {
    if (std::string_view("{[(,").find(text[at]) == std::string_view::npos) continue;
    if (text.substr(at).starts_with("{{") || text.substr(at).starts_with("{%")) continue;  // Jinja's tags
    Part part{};
    part.begin = part.value = skip_space(text, at + 1);
    part.end = end_of_value(text, part.value);
    if (text.substr(part.end).starts_with(':')) {
      part.value = skip_space(text, part.end + 1);
      part.end = end_of_value(text, part.value);
    }
    if (part.end > part.value) parts.push_back(part);
  }
  return parts;
}

void Mutator::remember(std::string_view text, const std::vector<Part>& parts) {
  const auto keep = [&](auto& items, auto item) {
    (items.size() < kMostRemembered ? items.emplace_back() : items[below(items.size())]) = std::move(item);
  };
  // From one opening bracket to the end of its line or of a tag, as templates and replies are made of.
  const size_t begin = std::min(text.find_first_of("{<[|\n", below(text.size() + 1)), text.size());
  const std::string_view rest = text.substr(begin, kLongestRemembered);
  keep(snippets_, std::string(rest.substr(0, std::min(rest.find_first_of("\n>", 1), rest.find("}{")) + 1)));
  if (parts.empty()) return;
  const auto [key, value, end] = one_of(parts);
  if (key == value || end - key > kLongestRemembered) return;
  keep(members_,
       std::pair(std::string(text.substr(key, value - key)), std::string(text.substr(value, end - value))));
}

std::string Mutator::any_value() {
  const size_t choice = below(6);
  if (choice < 2) return one_of(kNumbers);
  if (choice == 2) return '"' + one_of(words_) + '"';
  return choice == 3 || members_.empty() ? one_of(kOtherValues) : one_of(members_).second;
}

void Mutator::mutate_part(std::string& text, Part part) {
  const std::string key = text.substr(part.begin, part.value - part.begin);
  std::string value = text.substr(part.value, part.end - part.value);
  const auto set_value = [&](std::string_view other) {
    text.replace(part.value, part.end - part.value, other);
  };
  const bool is_number = is_digit(value[0]);
  switch (below(9)) {
    case 0:
      return set_value(any_value());
    case 1:
      if (is_number) return replace_everywhere(text, value, one_of(kNumbers));
      return set_value(below(2) == 0 ? '[' + value + ']' : '{' + key + value + '}');
    case 2:
    case 3:
      if (is_number) return set_value(one_of(kNumbers));
      if (value.size() < 2 || value[0] != '"') return set_value(any_value());
      value = value.substr(1, value.size() - 2);
      below(2) == 0 ? bytewise_(value) : mutate_word(value);
      return set_value('"' + value + '"');
    case 4:  // what the same key had elsewhere
      for (size_t i = 0; i < std::min<size_t>(members_.size(), 500); ++i) {
        const auto& [other_key, other] = members_[below(members_.size())];
        if (other_key == key && other != value) return set_value(other);
      }
      return set_value(any_value());
    case 5:
      if (text.compare(part.end, 1, ",") != 0) part.begin = std::min(text.rfind(',', part.begin), part.begin);
      text.erase(part.begin, part.end - part.begin + (text[part.end] == ',' ? 1 : 0));
      return;
    case 6:
      for (size_t copies = below(8) == 0 ? 40 : 1; copies > 0; --copies)
        text.insert(part.end, std::string(", ").append(key).append(value));
      return;
    case 7:
      text.insert(part.end, ", " + (key.empty() ? "" : '"' + one_of(words_) + "\": ") + any_value());
      return;
    default:
      if (members_.empty()) return;
      const auto [other_key, other] = one_of(members_);
      text.insert(part.end, ", " + (key.empty() ? "" : other_key) + other);
  }
}

void Mutator::mutate_word(std::string& text) {
  size_t begin = below(text.size() + 1);
  size_t end = begin;
  if (below(4) > 0) {
    while (begin < text.size() && !is_in_word(text[begin])) end = ++begin;
    while (begin > 0 && is_in_word(text[begin - 1])) --begin;
    while (end < text.size() && is_in_word(text[end])) ++end;
  }
  const bool wants_number = below(8) < (is_digit(text[begin]) ? 7U : 1U);
  text.replace(begin, end - begin, wants_number ? one_of(kNumbers) : one_of(words_));
}

void Mutator::mutate_text(std::string& text, unsigned seed) {
  random_.seed(seed);
  const std::vector<Part> parts = parts_of(text);
  remember(text, parts);
  if (below(8) < 5 && !parts.empty()) return mutate_part(text, one_of(parts));
  const size_t choice = below(4);
  if (choice < 2) return mutate_word(text);
  if (choice == 2) return bytewise_(text);
  text.insert(std::min(text.find_first_of("{<[|\n", below(text.size() + 1)), text.size()), one_of(snippets_));
}

void Mutator::mutate_binary(std::string& bytes, unsigned seed) {
  random_.seed(seed);
  if (bytes.empty() || below(4) > 0) return bytewise_(bytes);
  if (below(4) == 0) return mutate_word(bytes);
  const uint64_t integer = one_of(kIntegers);
  const size_t width = size_t{1} << below(4);
  bytes.replace(below(bytes.size()), width, reinterpret_cast<const char*>(&integer), width);
}

}  // namespace telquel::fuzz
