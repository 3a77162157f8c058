// The system headers that most sources include. The sanitizer builds and clang-tidy precompile this file with
// Clang. Nothing includes it, so each source still names the headers that it needs.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <charconv>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <random>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <variant>
#include <vector>

// These functions are never called. The templates that they use are instantiated once, in the precompiled
// header, instead of in every unit.
namespace telquel::precompiled {

template <class T>
void use_containers(std::vector<T> items, T item) {
  std::vector<T> copy = items;
  copy = items;
  copy = {item};
  copy.push_back(item);
  copy.push_back(T(item));
  copy.insert(copy.end(), items.begin(), items.end());
  copy.reserve(2);
  copy.resize(1);
  copy = std::move(items);
  std::optional<T> maybe = std::span<const T>(copy).front();
  maybe = std::span<T>(copy).front();
}

inline void use_templates(std::string text) {
  use_containers<int32_t>({}, {});
  use_containers<int64_t>({}, {});
  use_containers<float>({}, {});
  use_containers<std::string>({}, {});
  use_containers<std::string_view>({}, {});
  use_containers<std::filesystem::path>({}, {});
  text = fmt::format("{}{}{}{}", 1, int64_t{1}, text, std::string_view()) + "a" + text + 'b';
  text.insert(0, text).replace(0, 1, text.substr(1)).resize(text.find(text));
  std::map<std::string, std::string>()[text] = text;
  std::set<std::string>().insert(text);
  const std::function<void()> action;
  const std::function<void(std::string_view)> reporter;
}

}  // namespace telquel::precompiled
