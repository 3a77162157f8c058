#pragma once

#include <string>
#include <vector>

#include "server/http/message.h"

namespace telquel::server {

struct AccessOptions {
  std::vector<std::string> api_keys;  // empty: no key is needed
  std::vector<std::string> hosts;     // allowed Host header names, besides localhost; or "*"
  std::vector<std::string> origins;   // origins of web pages that may call the server (CORS); or "*"
};

// Decides who may use the server. A web page can make a browser call any address, either as a cross-origin
// request, which shows in the Origin header, or by DNS rebinding, which shows in the Host header.
class Access {
 public:
  Access(AccessOptions options, bool on_loopback);

  // check_caller() checks the Host and Origin headers, and check_key() the API key. Both throw Failure.
  void check_caller(const HttpRequest& request) const;
  void check_key(const HttpRequest& request) const;

  // The CORS headers that let an allowed page of another origin read the response.
  Headers sharing_headers(const HttpRequest& request) const;

 private:
  bool knows_host(const std::string& name) const;

  AccessOptions options_;
  bool on_loopback_;
};

// Returns a digest of the request's credentials and `salt`. The prefix cache is shared only between requests
// with the same digest, whether or not the server checks the credentials. An API key gives the same digest in
// the Authorization header as in x-api-key.
std::string cache_scope(const HttpRequest& request, std::string_view salt);

}  // namespace telquel::server
