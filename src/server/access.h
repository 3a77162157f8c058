#pragma once

#include <string>
#include <vector>

#include "server/http/message.h"

namespace telquel::server {

struct AccessOptions {
  std::vector<std::string> api_keys;  // empty: no key is needed
  std::vector<std::string> hosts;     // names by which the server may be reached, besides localhost; or "*"
  std::vector<std::string> origins;   // origins of other web pages that may call it (CORS); or "*"
};

// Decides who may use the server. A web page can make a browser call any address, either as a cross-origin
// request, which shows in the Origin header, or by DNS rebinding, which shows in the Host header.
class Access {
 public:
  Access(AccessOptions options, bool on_loopback);

  // These throw Failure.
  void check_caller(const HttpRequest& request) const;
  void check_key(const HttpRequest& request) const;

  // The CORS headers that let an allowed page of another origin read the response.
  Headers sharing_headers(const HttpRequest& request) const;

 private:
  bool knows_host(const std::string& name) const;

  AccessOptions options_;
  bool on_loopback_;
};

// A digest of the request's credentials and salt, which keeps clients apart in the prefix cache, whether or
// not the server checks those credentials. A key gives the same digest in Authorization as in x-api-key.
std::string cache_scope(const HttpRequest& request, std::string_view salt);

}  // namespace telquel::server
