#include "server/http/listener.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>

#include "base/error.h"
#include "server/http/connection.h"

namespace telquel::server {
namespace {

constexpr double kAcceptAgainSeconds = 0.1;

}  // namespace

class HttpListener::State {
 public:
  explicit State(const HttpOptions& options) : shared_{options} {
    try {
      const auto found = Tcp::resolver(io_).resolve(options.host, std::to_string(options.port), {});
      const auto is_v4 = [](const auto& entry) { return entry.endpoint().address().is_v4(); };
      const auto v4 = std::find_if(found.begin(), found.end(), is_v4);
      acceptor_ = Tcp::acceptor(io_, (v4 != found.end() ? v4 : found.begin())->endpoint());
      address_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      fail(ErrorCode::kNetwork, "cannot listen on {}, port {}: {}; see --host and --port",
           quote(options.host), options.port, error.code().message());
    }
  }

  const Tcp::endpoint& address() const { return address_; }

  void run(HttpHandler& handler) {
    shared_.handler = &handler;
    accept();
    while (acceptor_.is_open() || !shared_.connections.empty()) io_.run_one();
  }

  void post_drain() {
    asio::post(io_, [this] { drain(); });
  }

  void await_signal() {
    signals_.add(SIGTERM);
    signals_.async_wait([this](Outcome error, int /*signal*/) {
      if (error) return;
      drain();
      await_signal();
    });
  }

 private:
  void accept() {
    acceptor_.async_accept([this](Outcome error, Tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (!error) {
        std::make_shared<Connection>(io_, std::move(socket), shared_)->start();
        return accept();
      }
      // accept() failed, most likely for lack of file descriptors, so retry after a pause.
      timer_.expires_after(after(kAcceptAgainSeconds));
      timer_.async_wait([this](Outcome cancelled) {
        if (!cancelled) accept();
      });
    });
  }

  void drain() {
    timer_.expires_after(after(acceptor_.is_open() ? shared_.options.drain_seconds : 0));
    timer_.async_wait([this](Outcome cancelled) {
      if (!cancelled) std::ranges::for_each(shared_.connections, &Connection::interrupt);
    });
    Outcome ignored;
    acceptor_.close(ignored);
    std::ranges::for_each(shared_.connections, &Connection::drain);
  }

  ListenerState shared_;
  asio::io_context io_{1};
  Tcp::acceptor acceptor_{io_};
  Tcp::endpoint address_;
  asio::steady_timer timer_{io_};
  asio::signal_set signals_{io_};
};

HttpListener::HttpListener(const HttpOptions& options) : state_(std::make_unique<State>(options)) {}

HttpListener::~HttpListener() = default;

std::string HttpListener::url() const {
  const asio::ip::address address = state_->address().address();
  const std::string host = address.is_v6() ? "[" + address.to_string() + "]" : address.to_string();
  return fmt::format("http://{}:{}", host, port());
}

int HttpListener::port() const { return state_->address().port(); }

bool HttpListener::is_loopback() const { return state_->address().address().is_loopback(); }

void HttpListener::run(HttpHandler& handler) { state_->run(handler); }

void HttpListener::drain() { state_->post_drain(); }

void HttpListener::take_signals() { state_->await_signal(); }

}  // namespace telquel::server
