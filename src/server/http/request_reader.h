#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace telquel::server {

// Turns what a client sends into requests, one after another, however the bytes are cut.
class RequestReader {
 public:
  enum class Progress {
    kWaiting,  // for more bytes
    kHead,     // request() has all but its body
    kWhole,    // start_next() may follow
    kRefused,  // and nothing more can be read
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
  void drop_body();  // frees what has come of a request that is refused

  // After a refusal, it has the head if that could be read.
  HttpRequest& request() { return request_; }
  const Refusal& refusal() const { return refusal_; }

  // Of the request whose head has been read.
  bool awaits_body() const;
  int64_t received_body_bytes() const;
  int64_t expected_body_bytes() const;  // as announced, or for a chunked body, as received so far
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
  size_t searched_ = 0;   // bytes of `unread_`, for the end of a head
  bool stalled_ = false;  // the parser could do nothing with `unread_`
  HttpRequest request_;
  Refusal refusal_;
};

}  // namespace telquel::server
