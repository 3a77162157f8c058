#pragma once

#include <string>
#include <vector>

#include "server/http/message.h"

namespace telquel::server {

struct AccessOptions {
  std::vector<std::string> api_keys;  // empty: none is needed
  std::vector<std::string> hosts;     // names by which the server may be reached, besides localhost; or "*"
  std::vector<std::string> origins;   // of other web pages that may call it; or "*"
};

// Who may use the server. A web page can make a browser call any address, either openly, which shows in
// Origin, or under a name of its own that it has pointed there, which shows in Host.
class Access {
 public:
  Access(AccessOptions options, bool on_loopback);

  // These throw Failure.
  void check_caller(const HttpRequest& request) const;
  void check_key(const HttpRequest& request) const;

  // What lets an allowed page of another origin read the response.
  Headers sharing_headers(const HttpRequest& request) const;

 private:
  bool knows_host(const std::string& name) const;

  AccessOptions options_;
  bool on_loopback_;
};

// A digest that is the same for two requests only if their credentials and their salts are, whether or not
// the server checks those credentials. One key counts the same in either of its headers.
std::string cache_scope(const HttpRequest& request, std::string_view salt);

}  // namespace telquel::server
