#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace telquel::constraint {

// Bounds the time and memory that a schema can cost. It counts units of work instead of seconds, so the same
// schemas are refused on every machine. A unit is some tens of nanoseconds, or a few bytes.
class Budget {
 public:
  // `complaint` is the error message for when the budget runs out, and must outlive the Budget.
  Budget(int64_t units, std::string_view complaint)
      : units_(units), left_(units), spare_(units), complaint_(complaint) {}

  void spend(size_t units) {
    left_ -= static_cast<int64_t>(units);
    if (left_ < 0) exhaust();
  }

  [[noreturn]] void exhaust() const { fail(ErrorCode::kUnsupported, "{}", complaint_); }

  bool is_exhausted() const { return left_ < 0; }
  void refill() { left_ = units_; }

  // Runs optional work and returns its result, or nullopt if it throws an Error. Attempts draw on a separate
  // reserve of units. Each may use only half of the remaining reserve, so that it cannot starve later
  // attempts.
  template <class Work>
  auto attempt(const Work& work) -> std::optional<decltype(work())> {
    const int64_t outer = std::exchange(left_, spare_ / 2);
    spare_ -= left_;
    std::optional<decltype(work())> result;
    try {
      result = work();
    } catch (const Error&) {
      result.reset();
    }
    spare_ += std::max<int64_t>(0, std::exchange(left_, outer));
    return result;
  }

 private:
  int64_t units_;
  int64_t left_;
  int64_t spare_;  // the reserve that attempt() draws on
  std::string_view complaint_;
};

// Memoisation: returns `cache[key]`, calling `make` the first time. If that throws, no entry is left behind.
template <class Map, class Make>
const typename Map::mapped_type& remembered(Map& cache, const typename Map::key_type& key, const Make& make) {
  if (const auto known = cache.find(key); known != cache.end()) return known->second;
  return cache.emplace(key, make()).first->second;
}

}  // namespace telquel::constraint
