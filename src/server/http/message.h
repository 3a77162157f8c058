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

inline constexpr int64_t kLargestHeaders = 32 << 10;  // bytes, including the request line

using Headers = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;
  std::string path;  // without the query
  // Keyed by lower-case name. The values of a repeated header are joined by commas.
  std::map<std::string, std::string, std::less<>> headers;
  std::string body;
  // The request's share of the memory budget, which already covers the body and is held until the client has
  // read the response. It is null until the whole body has arrived.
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

// Sends the response to one request, from the thread that handles it. If the client has left, the bytes are
// dropped.
class Responder {
 public:
  virtual ~Responder() = default;

  // Sends a whole response. Use either this, or open() and write().
  virtual void send(HttpResponse response) = 0;
  // Starts a streamed response. Each write() adds to its body, and blocks while the client is far behind.
  virtual void open(HttpResponse response) = 0;
  virtual void write(std::string_view bytes) = 0;

  // The token is signalled when the client disconnects, or when a shutdown's grace period ends.
  virtual std::stop_token interruption() const = 0;
};

}  // namespace telquel::server
