#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "base/json/json.h"
#include "server/http/message.h"

namespace telquel::server {

// An error to send to the client, with its HTTP status.
class Failure : public std::runtime_error {
 public:
  // `message` is for the client, and may quote its request. `reason` is for the log, and must be a string
  // literal. If it is null, the log gets the default reason for the status.
  Failure(int status, const std::string& message, const char* reason = nullptr)
      : std::runtime_error(message), status_(status), reason_(reason) {}

  // The error for a prompt that does not fit the context. Agents match on the message's wording to know that
  // they should shorten their history.
  static Failure overflow(int64_t tokens, int64_t context);
  // The error for a request that was interrupted by a shutdown or a disconnection. The message mentions only
  // the shutdown, since a disconnected client never reads it.
  static Failure interruption() {
    return {503, "the server is shutting down", "the server is shutting down"};
  }
  // Converts any exception, choosing the HTTP status from its cause.
  static Failure from(const std::exception& error);

  int status() const { return status_; }
  bool is_overflow() const { return is_overflow_; }
  const char* code() const;
  const char* reason() const;

  // The error's JSON body in each API's format: {"error": {...}}.
  Json for_openai() const;
  Json for_anthropic() const;

  // The error response, in Anthropic's format or OpenAI's, whichever the request's client expects.
  HttpResponse response(const HttpRequest& request) const;

 private:
  int status_;
  const char* reason_;
  bool is_overflow_ = false;
};

}  // namespace telquel::server
