#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "server/http/message.h"

namespace telquel::server {

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8080;  // 0: any that is free
  int64_t largest_body = 32'000'000;
  int64_t request_memory = 256'000'000;  // see MemoryBudget
  int connections = 256;
  // The timeout for a request's headers to arrive, then for its body, and for the client to read more of a
  // response.
  double idle_seconds = 60;
  double drain_seconds = 30;
};

class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // These two run on the thread that serves every connection, so they must be quick. `head` has no body yet.
  virtual std::optional<HttpResponse> screen(const HttpRequest& head) = 0;  // nullopt admits the request
  virtual HttpResponse refuse(const HttpRequest& head, int status, std::string_view reason) = 0;

  // Runs on a thread of its own.
  virtual void handle(HttpRequest request, Responder& responder) = 0;
};

// HTTP/1.1 on one address. Asio and Beast are slow to compile, so they stay behind this class.
class HttpListener {
 public:
  // Takes the port, or throws kNetwork. Connections wait until run().
  explicit HttpListener(const HttpOptions& options);
  ~HttpListener();

  std::string url() const;
  int port() const;
  bool is_loopback() const;

  // Serves on the calling thread, and returns once drain() has been called and every connection has closed.
  void run(HttpHandler& handler);

  // Stops accepting connections, and gives the requests in progress `drain_seconds` before it interrupts
  // them. A second call interrupts them at once. Any thread may call it.
  void drain();
  // Makes SIGTERM call drain(). Call it before run().
  void take_signals();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace telquel::server
