#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "hub/settings.h"

namespace telquel::hub {

struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;  // exclusive

  int64_t size() const { return end - begin; }
};

struct HttpRequest {
  std::string url;
  std::optional<ByteRange> range;
  std::chrono::seconds stall_timeout;
  std::stop_token stop;  // lets another thread end the transfer
};

struct HttpResponse {
  int status = 0;  // 0 if there was no response
  // The final URL, after redirects. It may hold a secret signature, so never put it in a message.
  std::string url;
  std::string origin;   // the scheme, host and port of `url`
  std::string failure;  // why the transfer failed and what to do about it; empty if it did not
  bool worth_retrying = false;
  std::string error_code;  // the hub's X-Error-Code and X-Error-Message
  std::string error_message;
  std::string next_page;                // the URL in the Link header with rel="next"
  std::chrono::seconds retry_after{0};  // the pause that Retry-After or RateLimit asks for, if either does

  bool succeeded() const { return failure.empty() && (status == 200 || status == 206); }
};

// Receives a piece of a successful response's body, with its offset in the whole file. The offset is needed
// because a server may ignore the requested range. Returning false ends the transfer. An exception from the
// sink propagates out of HttpClient::get().
using BodySink = std::function<bool(int64_t offset, std::string_view bytes)>;

// Sends GET requests over persistent connections, and follows redirects. `settings` must outlive the client.
class HttpClient {
 public:
  explicit HttpClient(const HubSettings& settings);

  // The endpoint without its path or password, such as "https://huggingface.co".
  const std::string& origin() const { return origin_; }

  HttpResponse get(const HttpRequest& request, const BodySink& sink);

 private:
  const HubSettings& settings_;
  std::string origin_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Percent-encodes all but unreserved characters and those in `keep`.
std::string escape_for_url(std::string_view text, std::string_view keep = "");

}  // namespace telquel::hub
