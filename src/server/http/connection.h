#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>

#include "server/http/listener.h"
#include "server/http/request_reader.h"

namespace telquel::server {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using Outcome = boost::system::error_code;

inline auto after(double seconds) {
  return std::chrono::duration_cast<asio::steady_timer::duration>(std::chrono::duration<double>(seconds));
}

class Connection;

// The state shared by all connections. Only the I/O thread touches it.
struct ListenerState {
  HttpOptions options;
  HttpHandler* handler = nullptr;
  std::set<Connection*> connections;
  int admitted = 0;  // the connections that count towards options.connections
  std::shared_ptr<MemoryBudget> memory = std::make_shared<MemoryBudget>(options.request_memory);
};

// One client's connection. A read stays pending while a request is handled, so that a disconnection is seen
// at once. Everything runs on the I/O thread, except Responder's functions, which the handler's thread calls
// and which pass their bytes through `outbox_`.
class Connection final : public Responder, public std::enable_shared_from_this<Connection> {
 public:
  Connection(asio::io_context& io, Tcp::socket socket, ListenerState& shared);
  ~Connection() override;

  void start();
  void drain();  // stops accepting further requests on this connection
  void interrupt();

  void send(HttpResponse response) override;
  void open(HttpResponse response) override;
  void write(std::string_view bytes) override;
  std::stop_token interruption() const override { return interrupted_.get_token(); }

 private:
  enum class Phase { kHead, kBody, kResponse, kLinger, kClosed };

  bool is_reading() const { return phase_ == Phase::kHead || phase_ == Phase::kBody; }
  bool is_between_requests() const { return phase_ == Phase::kHead && reader_.unread_bytes() == 0; }

  bool is_far_ahead() const;
  bool has_stalled() const;

  bool take_place();
  void give_way();
  bool reserve_body();

  void await_request();
  void read();
  void receive(std::string_view bytes);
  void parse();
  void admit();
  void refuse(int status, std::string_view reason);
  void dispatch();
  void run_handler();

  std::string write_head(const HttpResponse& response, std::string_view framing) const;
  void enqueue(std::string_view bytes);
  void flush();
  void transmit(size_t sent);

  void linger();
  void limit_wait(std::optional<double> seconds);
  void time_out();
  void close();

  asio::io_context& io_;
  Tcp::socket socket_;
  asio::steady_timer timer_;
  ListenerState& shared_;
  bool admitted_ = false;
  Phase phase_ = Phase::kHead;
  // When the wait for the current request's headers or body began.
  std::chrono::steady_clock::time_point waiting_since_;
  bool read_pending_ = false;
  std::shared_ptr<Reservation> memory_;  // the current request's share of the memory budget
  std::array<char, 16 << 10> buffer_{};
  RequestReader reader_;
  std::string sending_;
  std::thread worker_;

  // While the worker thread runs, only that thread may touch the next three flags and reader_.request().
  bool head_only_ = false;
  bool can_chunk_ = false;
  bool streaming_ = false;

  std::atomic<bool> last_request_ = false;
  std::stop_source interrupted_;
  std::mutex mutex_;
  std::condition_variable_any has_room_;
  std::string outbox_;
};

}  // namespace telquel::server
