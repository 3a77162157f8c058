#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/http/memory_budget.h"

namespace telquel::server {

inline constexpr int64_t kLargestHeaders = 32 << 10;  // bytes, with the request line

using Headers = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;
  std::string path;  // without the query
  // By lower-case name. The values of a repeated header are joined by commas.
  std::map<std::string, std::string, std::less<>> headers;
  std::string body;
  // It holds the body already, and lasts until the client has read the response. Null until the body is
  // whole.
  std::shared_ptr<Reservation> memory;

  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found != headers.end() ? found->second : std::string_view();
  }
};

struct HttpResponse {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  Headers headers;
};

// The way back to one request's client, for the thread that handles it. What a client that has left is sent
// is dropped.
class Responder {
 public:
  virtual ~Responder() = default;

  // Either this,
  virtual void send(HttpResponse response) = 0;
  // or a response whose body goes on with each write(), which waits while the client is far behind.
  virtual void open(HttpResponse response) = 0;
  virtual void write(std::string_view bytes) = 0;

  // Stops when the client leaves, or the server can wait no longer.
  virtual std::stop_token interruption() const = 0;
};

}  // namespace telquel::server
