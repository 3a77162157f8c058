#include "server/http/listener.h"

// So that what builds with an old Boost builds with a new one.
#define BOOST_ASIO_NO_DEPRECATED

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>

#include "base/ascii.h"
#include "base/error.h"

namespace telquel::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;
using Outcome = boost::system::error_code;
using Parser = http::request_parser<http::string_body>;

constexpr size_t kMostUnsent = 64 << 10;  // bytes of a stream, before its writer has to wait
constexpr double kLingerSeconds = 2;
constexpr double kAcceptAgainSeconds = 0.1;

auto after(double seconds) {
  return std::chrono::duration_cast<asio::steady_timer::duration>(std::chrono::duration<double>(seconds));
}

template <class Text>
std::string_view view(const Text& text) {
  return {text.data(), text.size()};
}

HttpRequest head_of(const Parser::value_type& message) {
  const std::string_view target = view(message.target());
  HttpRequest head{std::string(view(message.method_string())),
                   std::string(target.substr(0, target.find('?')))};
  for (const auto& field : message) {
    const auto [entry, is_first] = head.headers.try_emplace(lower_case(view(field.name_string())));
    entry->second.append(is_first ? "" : ", ").append(view(field.value()));
  }
  return head;
}

// The parser is given a head all at once, because older ones count only the latest piece towards their limit.
// What cannot become a head, such as TLS, is passed on to be refused without a wait.
bool is_unfinished_head(std::string_view bytes) {
  return std::ssize(bytes) <= kLargestHeaders && (bytes.empty() || bytes[0] >= 'A') &&
         bytes.find("\n\r\n") == std::string_view::npos && bytes.find("\n\n") == std::string_view::npos;
}

class Connection;

// What connections share. Only the I/O thread touches it.
struct Site {
  HttpOptions options;
  HttpHandler* handler = nullptr;
  std::set<Connection*> connections;
  int admitted = 0;  // those that count towards the limit
};

// A read is always pending, which is how a client's leaving is seen at once. Everything runs on the I/O
// thread, but for Responder's functions, which meet it at `outbox_`.
class Connection final : public Responder, public std::enable_shared_from_this<Connection> {
 public:
  Connection(asio::io_context& io, Tcp::socket socket, Site& site)
      : io_(io),
        socket_(std::move(socket)),
        timer_(io),
        site_(site),
        admitted_(site.admitted < site.options.connections) {
    site_.connections.insert(this);
    site_.admitted += admitted_ ? 1 : 0;
  }

  ~Connection() override {
    site_.connections.erase(this);
    site_.admitted -= admitted_ ? 1 : 0;
  }

  void start() {
    Outcome ignored;
    socket_.set_option(Tcp::no_delay(true), ignored);
    await_request();
    if (!admitted_) refuse(503, fmt::format("there are {} connections already", site_.options.connections));
    read();
  }

  void drain() {
    last_request_ = true;
    if (phase_ == Phase::kHead && inbox_.empty()) close();
  }

  void interrupt() {
    interrupted_.request_stop();
    if (phase_ != Phase::kResponse) return close();
    if (!sending_.empty()) limit_wait(kLingerSeconds);
  }

  void send(HttpResponse response) override {
    const std::string length = fmt::format("Content-Length: {}\r\n", response.body.size());
    enqueue(write_head(response, response.status == 204 ? "" : length) + (head_only_ ? "" : response.body));
  }

  void open(HttpResponse response) override {
    streaming_ = true;
    if (!can_chunk_) last_request_ = true;
    enqueue(write_head(response, can_chunk_ ? "Transfer-Encoding: chunked\r\n" : ""));
    write(response.body);
  }

  void write(std::string_view bytes) override {
    if (bytes.empty()) return;
    {
      std::unique_lock lock(mutex_);
      has_room_.wait(lock, interruption(), [this] { return outbox_.size() < kMostUnsent; });
    }
    enqueue(can_chunk_ ? fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes) : std::string(bytes));
  }

  std::stop_token interruption() const override { return interrupted_.get_token(); }

 private:
  enum class Phase { kHead, kBody, kResponse, kLinger, kClosed };

  void await_request() {
    phase_ = Phase::kHead;
    request_ = {};
    streaming_ = head_only_ = false;
    parser_.emplace();
    parser_->header_limit(kLargestHeaders);
    parser_->body_limit(site_.options.largest_body);
    limit_wait(site_.options.idle_seconds);
  }

  void read() {
    socket_.async_read_some(asio::buffer(buffer_), [self = shared_from_this()](Outcome error, size_t size) {
      if (error) return self->close();
      self->receive({self->buffer_.data(), size});
      self->read();
    });
  }

  void receive(std::string_view bytes) {
    if (phase_ == Phase::kHead || phase_ == Phase::kBody) {
      inbox_ += bytes;
      parse();
    } else if (std::ssize(inbox_) > kLargestHeaders) {
      last_request_ = true;  // requests sent this far ahead are dropped, and closing tells the client so
    } else {
      inbox_ += bytes;
    }
  }

  void parse() {
    if (phase_ == Phase::kHead) {
      inbox_.erase(0, inbox_.find_first_not_of("\r\n"));
      if (is_unfinished_head(inbox_)) return;
    }
    size_t used = 0;
    Outcome error;
    while (!error && used < inbox_.size() && (phase_ == Phase::kHead || phase_ == Phase::kBody)) {
      used += parser_->put(asio::buffer(inbox_.data() + used, inbox_.size() - used), error);
      if (phase_ == Phase::kHead && parser_->is_header_done() && !error) admit();
      if (phase_ == Phase::kBody && parser_->is_done()) dispatch();
    }
    inbox_.erase(0, used);
    // The parser sets no limit on the lines around a chunk.
    const bool waits = error == http::error::need_more;
    if (error == http::error::header_limit || (waits && std::ssize(inbox_) > kLargestHeaders)) {
      refuse(431, fmt::format("the request's headers are larger than {} bytes", kLargestHeaders));
    } else if (error == http::error::body_limit) {
      request_ = head_of(parser_->get());
      refuse(413, fmt::format("the request's body is larger than {}; see --max-body",
                              format_bytes(site_.options.largest_body)));
    } else if (error && !waits) {
      refuse(400, fmt::format("the request is not valid HTTP: {}", error.message()));
    }
  }

  void admit() {
    request_ = head_of(parser_->get());
    head_only_ = request_.method == "HEAD";
    can_chunk_ = parser_->get().version() >= 11;
    if (!parser_->keep_alive() || !can_chunk_) last_request_ = true;
    if (request_.headers.contains("transfer-encoding") &&
        lower_case(request_.header("transfer-encoding")) != "chunked")
      return refuse(501, "the only transfer encoding supported is chunked");
    if (std::optional<HttpResponse> response = site_.handler->screen(request_)) {
      if (!parser_->is_done()) last_request_ = true;
      phase_ = Phase::kResponse;
      return send(std::move(*response));
    }
    phase_ = Phase::kBody;
    limit_wait(site_.options.idle_seconds);
    if (can_chunk_ && lower_case(request_.header("expect")) == "100-continue")
      enqueue("HTTP/1.1 100 Continue\r\n\r\n");
  }

  void refuse(int status, std::string_view reason) {
    phase_ = Phase::kResponse;
    last_request_ = true;
    send(site_.handler->refuse(request_, status, reason));
  }

  // The thread hands its share of the connection back, so that the I/O thread is the one to destroy it.
  void dispatch() {
    phase_ = Phase::kResponse;
    limit_wait(std::nullopt);
    request_.body = std::move(parser_->get().body());
    try {
      worker_ = std::thread([this, self = shared_from_this(), work = asio::make_work_guard(io_)]() mutable {
        run_handler();
        asio::post(io_, [self = std::move(self)] {
          self->worker_.join();
          self->flush();
        });
      });
    } catch (const std::system_error&) {
      refuse(503, "the server cannot start another thread");
    }
  }

  void run_handler() {
    try {
      site_.handler->handle(std::move(request_), *this);
      if (streaming_ && can_chunk_) enqueue("0\r\n\r\n");
    } catch (const std::exception&) {
      last_request_ = true;  // not even an error could be sent
    }
  }

  std::string write_head(const HttpResponse& response, std::string_view framing) const {
    std::string head =
        fmt::format("HTTP/1.1 {} {}\r\n{}", response.status,
                    view(http::obsolete_reason(http::int_to_status(response.status))), framing);
    if (!response.content_type.empty()) head += fmt::format("Content-Type: {}\r\n", response.content_type);
    for (const auto& [name, value] : response.headers) head += fmt::format("{}: {}\r\n", name, value);
    return head + (last_request_ ? "Connection: close\r\n\r\n" : "\r\n");
  }

  void enqueue(std::string_view bytes) {
    const std::lock_guard lock(mutex_);
    if (outbox_.empty()) asio::post(io_, [self = shared_from_this()] { self->flush(); });
    outbox_ += bytes;
  }

  void flush() {
    if (!sending_.empty() || phase_ == Phase::kClosed) return;
    {
      const std::lock_guard lock(mutex_);
      sending_ = std::exchange(outbox_, {});
    }
    has_room_.notify_one();
    if (!sending_.empty()) return transmit(0);
    if (phase_ != Phase::kResponse) return;
    if (worker_.joinable()) return limit_wait(std::nullopt);
    if (last_request_) return linger();
    await_request();
    parse();
  }

  void transmit(size_t sent) {
    if (phase_ == Phase::kResponse)
      limit_wait(interrupted_.stop_requested() ? kLingerSeconds : site_.options.idle_seconds);
    socket_.async_write_some(asio::buffer(sending_) + sent,
                             [self = shared_from_this(), sent](Outcome error, size_t size) {
                               if (error) return self->close();
                               if (sent + size < self->sending_.size()) return self->transmit(sent + size);
                               self->sending_ = std::string();
                               self->flush();
                             });
  }

  // Closing a socket with unread input resets it, and the client would lose the response.
  void linger() {
    phase_ = Phase::kLinger;
    Outcome ignored;
    socket_.shutdown(Tcp::socket::shutdown_send, ignored);
    limit_wait(kLingerSeconds);
  }

  void limit_wait(std::optional<double> seconds) {
    timer_.expires_at(asio::steady_timer::time_point::max());
    if (!seconds || phase_ == Phase::kClosed) return;
    timer_.expires_after(after(*seconds));
    timer_.async_wait([self = shared_from_this()](Outcome error) {
      if (!error && self->timer_.expiry() <= asio::steady_timer::clock_type::now()) self->time_out();
    });
  }

  void time_out() {
    if (phase_ != Phase::kBody && (phase_ != Phase::kHead || inbox_.empty())) return close();
    limit_wait(kLingerSeconds);
    refuse(408, fmt::format("the request did not arrive within {} s", site_.options.idle_seconds));
  }

  void close() {
    phase_ = Phase::kClosed;
    interrupted_.request_stop();
    limit_wait(std::nullopt);
    Outcome ignored;
    socket_.close(ignored);
  }

  asio::io_context& io_;
  Tcp::socket socket_;
  asio::steady_timer timer_;
  Site& site_;
  const bool admitted_;
  Phase phase_ = Phase::kHead;
  std::array<char, 16 << 10> buffer_{};
  std::string inbox_;
  std::optional<Parser> parser_;
  std::string sending_;
  std::thread worker_;

  // The worker's, while there is one.
  HttpRequest request_;
  bool head_only_ = false;
  bool can_chunk_ = false;
  bool streaming_ = false;

  std::atomic<bool> last_request_ = false;
  std::stop_source interrupted_;
  std::mutex mutex_;
  std::condition_variable_any has_room_;
  std::string outbox_;
};

}  // namespace

class HttpListener::State {
 public:
  explicit State(const HttpOptions& options) : site_{options} {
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
    site_.handler = &handler;
    accept();
    while (acceptor_.is_open() || !site_.connections.empty()) io_.run_one();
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
        std::make_shared<Connection>(io_, std::move(socket), site_)->start();
        return accept();
      }
      timer_.expires_after(after(kAcceptAgainSeconds));  // out of descriptors, most likely
      timer_.async_wait([this](Outcome cancelled) {
        if (!cancelled) accept();
      });
    });
  }

  void drain() {
    timer_.expires_after(after(acceptor_.is_open() ? site_.options.drain_seconds : 0));
    timer_.async_wait([this](Outcome cancelled) {
      if (!cancelled) std::ranges::for_each(site_.connections, &Connection::interrupt);
    });
    Outcome ignored;
    acceptor_.close(ignored);
    std::ranges::for_each(site_.connections, &Connection::drain);
  }

  Site site_;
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
