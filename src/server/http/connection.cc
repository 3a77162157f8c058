#include "server/http/connection.h"

#include <algorithm>
#include <utility>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <boost/beast/http/status.hpp>

#include "base/ascii.h"
#include "base/error.h"
#include "server/failure.h"

namespace telquel::server {
namespace {

constexpr size_t kMostUnsent = 64 << 10;  // unsent bytes of a stream at which write() blocks
constexpr double kLingerSeconds = 2;

}  // namespace

Connection::Connection(asio::io_context& io, Tcp::socket socket, ListenerState& shared)
    : io_(io), socket_(std::move(socket)), timer_(io), shared_(shared), reader_(shared.options.largest_body) {
  shared_.connections.insert(this);
}

Connection::~Connection() {
  shared_.connections.erase(this);
  shared_.admitted -= admitted_ ? 1 : 0;
}

void Connection::start() {
  Outcome ignored;
  socket_.set_option(Tcp::no_delay(true), ignored);
  admitted_ = shared_.admitted < shared_.options.connections;
  shared_.admitted += admitted_ ? 1 : 0;
  await_request();
}

// Claims one of the server's connection slots, and returns whether it succeeded. A connection that was opened
// when the server was full tries again here, once it has sent a request's headers. If no slot is free, it
// evicts the connection that has been idle or stalled for longest.
bool Connection::take_place() {
  if (admitted_) return true;
  if (shared_.admitted == shared_.options.connections) {
    Connection* idlest = nullptr;
    for (Connection* other : shared_.connections) {
      const bool is_idle =
          other->phase_ == Phase::kHead || other->phase_ == Phase::kLinger || other->has_stalled();
      if (!other->admitted_ || !is_idle ||
          (idlest != nullptr && idlest->waiting_since_ <= other->waiting_since_))
        continue;
      Outcome ignored;
      // A connection with unread bytes is not idle.
      if (other->socket_.available(ignored) == 0) idlest = other;
    }
    if (idlest == nullptr) return false;
    idlest->give_way();
  }
  ++shared_.admitted;
  admitted_ = true;
  return true;
}

void Connection::give_way() {
  admitted_ = false;
  --shared_.admitted;
  if (is_reading()) time_out();
}

// Whether the request's body is arriving more slowly than any real upload would.
bool Connection::has_stalled() const {
  constexpr double kGraceSeconds = 0.5, kSlowestBytesPerSecond = 100'000;
  if (phase_ != Phase::kBody) return false;
  const double allowed =
      kGraceSeconds + static_cast<double>(reader_.received_body_bytes()) / kSlowestBytesPerSecond;
  return std::chrono::steady_clock::now() - waiting_since_ > after(allowed);
}

// Refuses the request unless the memory budget has room for its whole body. Only the bytes that have arrived
// are reserved, so a client that announces a body and sends nothing takes no memory from other clients.
bool Connection::reserve_body() {
  try {
    const int64_t held = memory_->bytes();
    memory_->check(reader_.expected_body_bytes() - held);
    memory_->grow(reader_.received_body_bytes() - held);
    return true;
  } catch (const Failure& failure) {
    refuse(failure.status(), failure.what());
    return false;
  }
}

void Connection::drain() {
  last_request_ = true;
  if (is_between_requests()) close();
}

void Connection::interrupt() {
  interrupted_.request_stop();
  if (phase_ != Phase::kResponse) return close();
  if (!sending_.empty()) limit_wait(kLingerSeconds);
}

void Connection::send(HttpResponse response) {
  const std::string length = fmt::format("Content-Length: {}\r\n", response.body.size());
  enqueue(write_head(response, response.status == 204 ? "" : length) + (head_only_ ? "" : response.body));
}

void Connection::open(HttpResponse response) {
  streaming_ = true;
  if (!can_chunk_) last_request_ = true;
  enqueue(write_head(response, can_chunk_ ? "Transfer-Encoding: chunked\r\n" : ""));
  write(response.body);
}

void Connection::write(std::string_view bytes) {
  if (bytes.empty()) return;
  {
    std::unique_lock lock(mutex_);
    has_room_.wait(lock, interruption(), [this] { return outbox_.size() < kMostUnsent; });
  }
  enqueue(can_chunk_ ? fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes) : std::string(bytes));
}

void Connection::await_request() {
  phase_ = Phase::kHead;
  memory_ = std::make_shared<Reservation>(shared_.memory);
  streaming_ = head_only_ = false;
  waiting_since_ = std::chrono::steady_clock::now();
  limit_wait(admitted_ ? shared_.options.idle_seconds
                       : std::min(shared_.options.idle_seconds, kLingerSeconds));
  read();
}

// Whether to pause reading. A client may send its next request as soon as it has the response, which can be
// before the worker thread has been joined. Up to kLargestHeaders of such bytes are buffered, and the rest
// stay in the socket until the current request is finished.
bool Connection::is_far_ahead() const {
  return phase_ == Phase::kResponse && !last_request_ && reader_.unread_bytes() > kLargestHeaders;
}

void Connection::read() {
  if (read_pending_ || is_far_ahead() || phase_ == Phase::kClosed) return;
  read_pending_ = true;
  socket_.async_read_some(asio::buffer(buffer_), [self = shared_from_this()](Outcome error, size_t size) {
    self->read_pending_ = false;
    if (error) return self->close();
    self->receive({self->buffer_.data(), size});
    self->read();
  });
}

void Connection::receive(std::string_view bytes) {
  if (!is_reading() && last_request_) return;  // no further request will be answered
  reader_.append(bytes);
  parse();
}

void Connection::parse() {
  using Progress = RequestReader::Progress;
  while (is_reading()) {
    const Progress progress = reader_.advance();
    if (phase_ == Phase::kBody && progress != Progress::kRefused && !reserve_body()) return;
    if (progress == Progress::kWaiting) return;
    head_only_ = reader_.request().method == "HEAD";
    if (progress == Progress::kHead) admit();
    if (progress == Progress::kWhole) dispatch();
    if (progress == Progress::kRefused) refuse(reader_.refusal().status, reader_.refusal().reason);
  }
}

void Connection::admit() {
  can_chunk_ = reader_.understands_chunks();
  if (!reader_.keeps_alive()) last_request_ = true;
  if (std::optional<HttpResponse> response = shared_.handler->screen(reader_.request())) {
    if (reader_.awaits_body() || !admitted_) last_request_ = true;
    phase_ = Phase::kResponse;
    return send(std::move(*response));
  }
  if (!take_place())
    return refuse(503, fmt::format("all {} connections are busy", shared_.options.connections));
  if (!reserve_body()) return;
  phase_ = Phase::kBody;
  waiting_since_ = std::chrono::steady_clock::now();
  limit_wait(shared_.options.idle_seconds);
  if (can_chunk_ && lower_case(reader_.request().header("expect")) == "100-continue")
    enqueue("HTTP/1.1 100 Continue\r\n\r\n");
}

void Connection::refuse(int status, std::string_view reason) {
  phase_ = Phase::kResponse;
  last_request_ = true;
  reader_.drop_body();
  memory_.reset();
  send(shared_.handler->refuse(reader_.request(), status, reason));
}

// Runs the handler on a worker thread. The worker hands its reference to the connection back to the I/O
// thread, so that the connection is always destroyed there.
void Connection::dispatch() {
  phase_ = Phase::kResponse;
  limit_wait(std::nullopt);
  reader_.request().memory = memory_;
  try {
    worker_ = std::thread([this, self = shared_from_this(), work = asio::make_work_guard(io_)]() mutable {
      run_handler();
      asio::post(io_, [self = std::move(self)] {
        self->worker_.join();
        self->flush();
      });
    });
  } catch (const std::system_error&) {
    reader_.request().memory.reset();
    refuse(503, "the server cannot start another thread");
  }
}

void Connection::run_handler() {
  try {
    shared_.handler->handle(std::move(reader_.request()), *this);
    if (streaming_ && can_chunk_) enqueue("0\r\n\r\n");
  } catch (const std::exception&) {
    last_request_ = true;  // the handler could not even send an error, so close the connection
  }
}

std::string Connection::write_head(const HttpResponse& response, std::string_view framing) const {
  const std::string reason(
      boost::beast::http::obsolete_reason(boost::beast::http::int_to_status(response.status)));
  std::string head = fmt::format("HTTP/1.1 {} {}\r\n{}", response.status, reason, framing);
  if (!response.content_type.empty()) head += fmt::format("Content-Type: {}\r\n", response.content_type);
  for (const auto& [name, value] : response.headers) head += fmt::format("{}: {}\r\n", name, value);
  return head + (last_request_ ? "Connection: close\r\n\r\n" : "\r\n");
}

void Connection::enqueue(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (outbox_.empty()) asio::post(io_, [self = shared_from_this()] { self->flush(); });
  outbox_ += bytes;
}

void Connection::flush() {
  if (!sending_.empty() || phase_ == Phase::kClosed) return;
  {
    const std::lock_guard lock(mutex_);
    sending_ = std::exchange(outbox_, {});
  }
  has_room_.notify_one();
  if (!sending_.empty()) return transmit(0);
  if (phase_ != Phase::kResponse) return;
  if (worker_.joinable()) return limit_wait(std::nullopt);
  memory_.reset();
  if (last_request_) return linger();
  reader_.start_next();
  await_request();
  parse();
}

void Connection::transmit(size_t sent) {
  if (phase_ == Phase::kResponse)
    limit_wait(interrupted_.stop_requested() ? kLingerSeconds : shared_.options.idle_seconds);
  socket_.async_write_some(asio::buffer(sending_) + sent,
                           [self = shared_from_this(), sent](Outcome error, size_t size) {
                             if (error) return self->close();
                             if (sent + size < self->sending_.size()) return self->transmit(sent + size);
                             self->sending_ = std::string();
                             self->flush();
                           });
}

// A lingering close: shuts down sending, and discards input for a short time. Closing a socket with unread
// input would reset the connection, and the client would lose the response.
void Connection::linger() {
  phase_ = Phase::kLinger;
  Outcome ignored;
  socket_.shutdown(Tcp::socket::shutdown_send, ignored);
  limit_wait(kLingerSeconds);
  read();
}

void Connection::limit_wait(std::optional<double> seconds) {
  timer_.expires_at(asio::steady_timer::time_point::max());
  if (!seconds || phase_ == Phase::kClosed) return;
  timer_.expires_after(after(*seconds));
  timer_.async_wait([self = shared_from_this()](Outcome error) {
    if (!error && self->timer_.expiry() <= asio::steady_timer::clock_type::now()) self->time_out();
  });
}

void Connection::time_out() {
  if (!is_reading() || is_between_requests()) return close();
  limit_wait(kLingerSeconds);
  refuse(408, admitted_ ? fmt::format("the request did not arrive within {} s", shared_.options.idle_seconds)
                        : "the request did not arrive at once, and the server is full");
}

void Connection::close() {
  phase_ = Phase::kClosed;
  interrupted_.request_stop();
  limit_wait(std::nullopt);
  Outcome ignored;
  socket_.close(ignored);
}

}  // namespace telquel::server
