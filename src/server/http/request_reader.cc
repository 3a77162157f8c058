#include "server/http/request_reader.h"

#include <algorithm>
#include <utility>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "base/ascii.h"
#include "base/error.h"

namespace telquel::server {
namespace {

namespace http = boost::beast::http;

template <class Text>
std::string_view view(const Text& text) {
  return {text.data(), text.size()};
}

HttpRequest head_of(const http::request<http::string_body>& message) {
  const std::string_view target = view(message.target());
  HttpRequest head{std::string(view(message.method_string())),
                   std::string(target.substr(0, target.find('?')))};
  for (const auto& field : message) {
    const auto [entry, is_first] = head.headers.try_emplace(lower_case(view(field.name_string())));
    entry->second.append(is_first ? "" : ", ").append(view(field.value()));
  }
  return head;
}

}  // namespace

struct RequestReader::Parser : http::request_parser<http::string_body> {};

RequestReader::RequestReader(int64_t largest_body) : largest_body_(largest_body) { start_next(); }

RequestReader::~RequestReader() = default;

void RequestReader::start_next() {
  request_ = {};
  searched_ = 0;
  parser_ = std::make_unique<Parser>();
  parser_->header_limit(kLargestHeaders);
  parser_->body_limit(largest_body_);
}

void RequestReader::drop_body() {
  std::string().swap(parser_->get().body());
  std::string().swap(request_.body);
}

RequestReader::Progress RequestReader::advance() {
  try {
    return parse_more();
  } catch (const std::bad_alloc&) {
    return refuse(503, "the server has no memory for a body of this size");
  }
}

RequestReader::Progress RequestReader::parse_more() {
  const bool had_head = parser_->is_header_done();
  if (!had_head) {
    unread_.erase(0, unread_.find_first_not_of("\r\n"));
    // Reject input such as a TLS handshake now, or it would wait for the end of its headers until the
    // timeout.
    if (!unread_.empty() && unread_[0] < 'A')
      return refuse(400, "the request is not valid HTTP: it does not start with a method");
    if (head_is_unfinished()) return Progress::kWaiting;
  }
  // Older versions of Beast fail an assertion if they are given part of the final chunk, "0\r\n\r\n", twice.
  if (stalled_ && unread_.starts_with('0') && unread_.size() < std::string_view("0\r\n\r\n").size())
    return Progress::kWaiting;
  size_t used = 0;
  boost::system::error_code error;
  while (!error && used < unread_.size() && parser_->is_header_done() == had_head && !parser_->is_done())
    used += parser_->put(boost::asio::buffer(unread_.data() + used, unread_.size() - used), error);
  unread_.erase(0, used);

  stalled_ = error == http::error::need_more;
  // Beast's header_limit does not count the request line or a chunk's framing lines, so check those here.
  const size_t unfinished = unread_.size() + (had_head ? 0 : used);
  if (error == http::error::header_limit || (stalled_ && unfinished > kLargestHeaders))
    return refuse(431, fmt::format("the request's headers are larger than {} bytes", kLargestHeaders));
  if (error == http::error::body_limit) {
    request_ = head_of(parser_->get());
    return refuse(413, fmt::format("the request's body is larger than {}; see --max-body",
                                   format_bytes(largest_body_)));
  }
  if (stalled_ && !had_head)
    return refuse(400, "the request is not valid HTTP: a line does not end with CRLF");
  if (error && !stalled_)
    return refuse(400, fmt::format("the request is not valid HTTP: {}", error.message()));
  if (parser_->is_header_done() != had_head) return finish_head();
  if (!parser_->is_done()) return Progress::kWaiting;
  request_.body = std::move(parser_->get().body());
  return Progress::kWhole;
}

// Whether the blank line that ends the headers has yet to arrive. Beast is given the headers all at once,
// because older versions count only the latest piece towards header_limit.
bool RequestReader::head_is_unfinished() {
  const size_t searched = std::exchange(searched_, unread_.size());
  if (std::ssize(unread_) > kLargestHeaders) return false;
  // The blank line may have begun in the last two bytes that were searched.
  for (size_t at = std::max<size_t>(searched, 2) - 2; (at = unread_.find('\n', at)) != unread_.npos;) {
    const std::string_view line = std::string_view(unread_).substr(++at);
    if (line.starts_with('\n') || line.starts_with("\r\n")) return false;
  }
  return true;
}

RequestReader::Progress RequestReader::finish_head() {
  request_ = head_of(parser_->get());
  if (request_.headers.contains("transfer-encoding") &&
      lower_case(request_.header("transfer-encoding")) != "chunked")
    return refuse(501, "the only transfer encoding supported is chunked");
  return Progress::kHead;
}

RequestReader::Progress RequestReader::refuse(int status, std::string reason) {
  refusal_ = {status, std::move(reason)};
  return Progress::kRefused;
}

bool RequestReader::awaits_body() const { return !parser_->is_done(); }

int64_t RequestReader::received_body_bytes() const {
  return std::ssize(parser_->get().body()) + std::ssize(request_.body);
}

int64_t RequestReader::expected_body_bytes() const {
  return static_cast<int64_t>(parser_->content_length().value_or(received_body_bytes()));
}

bool RequestReader::understands_chunks() const { return parser_->get().version() >= 11; }

bool RequestReader::keeps_alive() const { return parser_->keep_alive() && understands_chunks(); }

}  // namespace telquel::server
