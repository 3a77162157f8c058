#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace telquel::constraint {

// Bounds the time and memory that a schema can cost. It counts work instead of seconds, so a schema is
// refused on every machine or on none. A unit is some tens of nanoseconds, or a few bytes.
class Budget {
 public:
  // `complaint` must outlive this.
  Budget(int64_t units, std::string_view complaint) : units_(units), left_(units), complaint_(complaint) {}

  void spend(size_t units) {
    left_ -= static_cast<int64_t>(units);
    if (left_ < 0) exhaust();
  }

  [[noreturn]] void exhaust() const { fail(ErrorCode::kUnsupported, "{}", complaint_); }

  bool is_exhausted() const { return left_ < 0; }
  void refill() { left_ = units_; }

 private:
  int64_t units_;
  int64_t left_;
  std::string_view complaint_;
};

}  // namespace telquel::constraint
