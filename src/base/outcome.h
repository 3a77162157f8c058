#pragma once

#include <exception>
#include <optional>

#include "telquel/error.h"

namespace telquel {

// Holds either a value or the Error that computing it threw, which get() rethrows. This lets a file be read
// when the model loads, while a fault in that file stops only the callers that need it.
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
