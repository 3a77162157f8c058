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
  // `message` is for the client, and may quote its request. `reason` is for the log, and must be a literal;
  // without one, the log gets the usual reason for the status.
  Failure(int status, const std::string& message, const char* reason = nullptr)
      : std::runtime_error(message), status_(status), reason_(reason) {}

  // The prompt does not fit the context. Agents search for this wording to know that they should shorten
  // their history.
  static Failure overflow(int64_t tokens, int64_t context);
  // The request was interrupted, by a shutdown or because its client left. Only in the first case does anyone
  // read the message.
  static Failure interruption() {
    return {503, "the server is shutting down", "the server is shutting down"};
  }
  // Converts any exception, choosing the HTTP status from its cause.
  static Failure from(const std::exception& error);

  int status() const { return status_; }
  bool is_overflow() const { return is_overflow_; }
  const char* code() const;
  const char* reason() const;

  // The error as each API spells it: {"error": {...}}.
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
