#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "server/http/message.h"

namespace telquel::server {

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8080;  // 0 picks any free port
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

  // screen() and refuse() run on the I/O thread, which serves every connection, so they must be quick. `head`
  // is a request whose body has not been read yet.
  virtual std::optional<HttpResponse> screen(const HttpRequest& head) = 0;  // nullopt admits the request
  virtual HttpResponse refuse(const HttpRequest& head, int status, std::string_view reason) = 0;

  // Handles a complete request. Each call runs on its own worker thread.
  virtual void handle(HttpRequest request, Responder& responder) = 0;
};

// An HTTP/1.1 server on one address. Boost's Asio and Beast are slow to compile, so this header hides them.
class HttpListener {
 public:
  // Binds the port, or throws kNetwork. Connections are not accepted until run() is called.
  explicit HttpListener(const HttpOptions& options);
  ~HttpListener();

  std::string url() const;
  int port() const;
  bool is_loopback() const;

  // Serves on the calling thread, and returns once drain() has been called and every connection has closed.
  void run(HttpHandler& handler);

  // Starts a graceful shutdown: stops accepting connections, and gives the requests in progress
  // `drain_seconds` before interrupting them. A second call interrupts them at once. Thread-safe.
  void drain();
  // Makes SIGTERM call drain(). Call it before run().
  void take_signals();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace telquel::server
