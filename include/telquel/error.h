#pragma once

#include <stdexcept>
#include <string>

#include "telquel/export.h"

namespace telquel {

enum class ErrorCode {
  kInvalidArgument,  // an option or a request that cannot be honoured
  kNotFound,         // a file, model or tensor that is not there
  kBadFile,          // a file that is damaged or contradicts itself
  kUnsupported,      // valid, but not implemented
  kContextOverflow,  // more tokens than the context holds
  kOutOfMemory,
  kIo,
  kNetwork,
  kCancelled,
};

// The one exception that the library throws. what() is one line that names the cause.
class TELQUEL_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace telquel
