#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace telquel::server {

// Parses the bytes that a client sends into requests, however they are split between reads.
class RequestReader {
 public:
  enum class Progress {
    kWaiting,  // more bytes are needed
    kHead,     // request() has its method, path and headers, but no body yet
    kWhole,    // request() is complete, and start_next() may follow
    kRefused,  // see refusal(); nothing more can be read
  };

  struct Refusal {
    int status = 0;
    std::string reason;
  };

  explicit RequestReader(int64_t largest_body);
  ~RequestReader();

  void append(std::string_view bytes) { unread_ += bytes; }
  int64_t unread_bytes() const { return std::ssize(unread_); }

  Progress advance();
  void start_next();
  void drop_body();  // frees the part of a refused request's body that has arrived

  // After a refusal, the request has its method, path and headers if those could be parsed.
  HttpRequest& request() { return request_; }
  const Refusal& refusal() const { return refusal_; }

  // The next five functions describe the request whose headers have been read.
  bool awaits_body() const;
  int64_t received_body_bytes() const;
  int64_t expected_body_bytes() const;  // Content-Length or, for a chunked body, the bytes so far
  bool understands_chunks() const;
  bool keeps_alive() const;

 private:
  struct Parser;

  Progress parse_more();
  bool head_is_unfinished();
  Progress finish_head();
  Progress refuse(int status, std::string reason);

  int64_t largest_body_;
  std::unique_ptr<Parser> parser_;
  std::string unread_;
  size_t searched_ = 0;   // bytes of `unread_` already searched for the end of the head
  bool stalled_ = false;  // the parser needs more bytes than `unread_` has
  HttpRequest request_;
  Refusal refusal_;
};

}  // namespace telquel::server
