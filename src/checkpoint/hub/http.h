#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/hub/settings.h"

namespace telquel::hub {

struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;  // exclusive
};

struct HttpRequest {
  std::string url;
  std::optional<ByteRange> range;
  std::chrono::seconds stall_timeout;
};

struct HttpResponse {
  int status = 0;       // 0 if there was no answer
  std::string origin;   // of the last hop
  std::string failure;  // why the transfer broke off, and the way out; empty if it did not
  bool worth_retrying = false;
  std::string error_code;  // the hub's X-Error-Code and X-Error-Message
  std::string error_message;
  std::string next_page;  // the Link with rel="next"
};

// Takes a piece of a successful answer, and where in the whole file it starts: a server may ignore a range.
// Returning false ends the transfer. What it throws, get() throws.
using BodySink = std::function<bool(int64_t offset, std::string_view bytes)>;

// GET over connections that stay open, following redirects. `settings` must outlive it.
class HttpClient {
 public:
  explicit HttpClient(const HubSettings& settings);

  // "https://huggingface.co": the endpoint without its path or password.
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
