#pragma once

#include <exception>
#include <optional>

#include "telquel/error.h"

namespace telquel {

// A value that is made at once, or else the Error that making it threw. It lets a file be read together with
// the rest of a model, although a fault in it should stop only those who use it.
template <class T>
class Outcome {
 public:
  template <class Make>
  explicit Outcome(const Make& make) {
    try {
      value_.emplace(make());
    } catch (const Error&) {
      error_ = std::current_exception();
    }
  }

  const T& get() const {
    if (!value_) std::rethrow_exception(error_);
    return *value_;
  }

 private:
  std::optional<T> value_;
  std::exception_ptr error_;
};

}  // namespace telquel
