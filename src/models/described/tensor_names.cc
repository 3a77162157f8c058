#include "models/described/tensor_names.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <numeric>
#include <set>

#include "base/error.h"

namespace telquel::described {
namespace {

constexpr size_t kLongestCompared = 128;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> costs(b.size() + 1);  // from the part of `a` read so far to each prefix of `b`
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : a) {
    size_t diagonal = costs[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = costs[j];
      costs[j] = std::min({replaced, costs[j] + 1, costs[j - 1] + 1});
    }
  }
  return costs.back();
}

// Formats a set of numbers as ranges, such as "0-2,5".
std::string format_numbers(const std::set<int64_t>& numbers) {
  std::string text;
  for (const int64_t n : numbers) {
    if (!numbers.contains(n - 1)) {
      text += fmt::format("{}{}", text.empty() ? "" : ",", n);
    } else if (!numbers.contains(n + 1)) {
      text += fmt::format("-{}", n);
    }
  }
  return text;
}

// A dotted tensor name, split at its numeric components.
struct Pattern {
  std::vector<std::string_view> texts;  // the text around the numbers, so one more than `numbers`
  std::vector<int64_t> numbers;

  explicit Pattern(std::string_view name) {
    size_t text_begin = 0;
    for (size_t begin = 0, end = 0; begin < name.size(); begin = end + 1) {
      end = std::min(name.find('.', begin), name.size());
      uint32_t number = 0;
      const auto [stop, error] = std::from_chars(name.data() + begin, name.data() + end, number);
      if (error != std::errc() || stop != name.data() + end) continue;
      texts.push_back(name.substr(text_begin, begin - text_begin));
      numbers.push_back(number);
      text_begin = end;
    }
    texts.push_back(name.substr(text_begin));
  }
};

}  // namespace

std::string nearest(std::string_view name, const std::vector<std::string_view>& candidates, size_t count) {
  std::vector<std::pair<size_t, std::string_view>> ranked;
  ranked.reserve(candidates.size());
  for (const std::string_view candidate : candidates) {
    ranked.emplace_back(
        edit_distance(name.substr(0, kLongestCompared), candidate.substr(0, kLongestCompared)), candidate);
  }
  std::ranges::sort(ranked);
  std::string text;
  for (size_t i = 0; i < std::min(count, ranked.size()); ++i)
    text += fmt::format("{}{}", i == 0 ? "" : ", ", quote(ranked[i].second));
  return text;
}

std::string nearest_tensors(std::string_view name, const Checkpoint& checkpoint) {
  std::vector<std::string_view> names;
  for (const auto& [stored, entry] : checkpoint.entries()) names.emplace_back(stored);
  return nearest(name, names, 3);
}

std::vector<std::string> list_by_layer_pattern(const Checkpoint& checkpoint) {
  using Kind = std::pair<std::vector<std::string_view>, std::string>;  // Pattern::texts; shape and dtype
  std::map<Kind, std::vector<std::set<int64_t>>> kinds;
  for (const auto& [name, entry] : checkpoint.entries()) {
    const Pattern pattern(name);
    const Tensor& tensor = entry.tensor;
    auto& numbers =
        kinds[{pattern.texts, fmt::format("{} {}", format_shape(tensor.shape), dtype_name(tensor.dtype))}];
    numbers.resize(pattern.numbers.size());
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i].insert(pattern.numbers[i]);
  }
  std::vector<std::string> lines;
  for (const auto& [kind, numbers] : kinds) {
    std::string line(kind.first[0]);
    for (size_t i = 0; i < numbers.size(); ++i) {
      const std::string listed = format_numbers(numbers[i]);
      line += numbers[i].size() == 1 ? listed : fmt::format("{{{}}}", listed);
      line += kind.first[i + 1];
    }
    lines.push_back(fmt::format("{} {}", line, kind.second));
  }
  return lines;
}

}  // namespace telquel::described
