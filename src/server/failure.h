#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "server/http/message.h"
#include "server/json_text.h"

namespace telquel::server {

// Why a request gets no reply.
class Failure : public std::runtime_error {
 public:
  // `message` is for the client, and may quote its request. `reason` is for the log, and must be a literal;
  // without one, the log gets the usual reason for the status.
  Failure(int status, const std::string& message, const char* reason = nullptr)
      : std::runtime_error(message), status_(status), reason_(reason) {}

  // The wording is what agents search for, to know that they should shorten their history.
  static Failure overflow(int64_t tokens, int64_t context);
  // Only a shutdown leaves a client to read it.
  static Failure interruption() {
    return {503, "the server is shutting down", "the server is shutting down"};
  }
  // Whatever was thrown, with the status that its cause deserves.
  static Failure from(const std::exception& error);

  int status() const { return status_; }
  bool is_overflow() const { return is_overflow_; }
  const char* code() const;
  const char* reason() const;

  // {"error": {...}}
  JsonText for_openai() const;
  JsonText for_anthropic() const;

  // In the envelope that the request's client expects.
  HttpResponse response(const HttpRequest& request) const;

 private:
  int status_;
  const char* reason_;
  bool is_overflow_ = false;
};

}  // namespace telquel::server
