#pragma once

#include <arpa/inet.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <string>
#include <string_view>
#include <thread>

#include "base/os/file.h"
#include "server/http/listener.h"

namespace telquel::testing {

// Serves on a free loopback port until it is destroyed.
class RunningListener {
 public:
  RunningListener(server::HttpHandler& handler, const server::HttpOptions& options)
      : listener_(on_free_port(options)), thread_([this, &handler] { listener_.run(handler); }) {}
  ~RunningListener() { listener_.drain(); }

  int port() const { return listener_.port(); }
  void drain() { listener_.drain(); }

 private:
  static server::HttpOptions on_free_port(server::HttpOptions options) {
    options.port = 0;
    return options;
  }

  server::HttpListener listener_;
  std::jthread thread_;
};

// Sends exactly the bytes that it is given.
class Client {
 public:
  explicit Client(int port) : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
    const timeval hang{.tv_sec = 120};
    ::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &hang, sizeof(hang));
    const sockaddr_in address{AF_INET, htons(static_cast<uint16_t>(port)), {htonl(INADDR_LOOPBACK)}};
    if (::connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
      fail_with_errno("connect to", "the server");
  }
  ~Client() { ::close(socket_); }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  Client& send(std::string_view bytes) {
    ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return *this;
  }

  // All that comes until `text` has, or without one, until the server closes.
  std::string receive(std::string_view text = "") {
    std::string bytes;
    std::array<char, 1 << 16> buffer{};
    while (text.empty() || bytes.find(text) == std::string::npos) {
      const ssize_t size = ::recv(socket_, buffer.data(), buffer.size(), 0);
      if (size < 0 && errno == EAGAIN) fail_with_errno("hear from", "the server");
      if (size <= 0) break;
      bytes.append(buffer.data(), size);
    }
    return bytes;
  }

 private:
  int socket_;
};

inline std::string post(std::string_view path, std::string_view body, std::string_view connection = "close") {
  return fmt::format("POST {} HTTP/1.1\r\nHost: localhost\r\nConnection: {}\r\nContent-Length: {}\r\n\r\n{}",
                     path, connection, body.size(), body);
}

inline int status_of(const std::string& response) {
  return response.empty() ? 0 : std::stoi(response.substr(9, 3));
}

inline std::string body_of(const std::string& response) {
  return response.substr(response.find("\r\n\r\n") + 4);
}

}  // namespace telquel::testing
