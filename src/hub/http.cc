#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <exception>
#include <new>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/parse.h"
#include "base/utf8.h"

namespace telquel::hub {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMostRedirects = 10;
constexpr long kBufferBytes = 512L * 1024;

std::string url_part(CURLU* url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  curl_url_get(url, part, &text, flags);
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text == nullptr ? "" : text;
}

// Returns the scheme, the host, and the port unless it is the default. Empty unless this is an HTTP(S) URL.
std::string origin_of(const std::string& address) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, address.c_str(), 0) != CURLUE_OK) return "";
  const std::string scheme = url_part(url.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  const std::string host = lower_case(url_part(url.get(), CURLUPART_HOST));
  const std::string port = url_part(url.get(), CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
  return fmt::format("{}://{}{}{}", scheme, host, port.empty() ? "" : ":", port);
}

bool is_secure(std::string_view url) { return url.starts_with("https:"); }

CURL* open_curl() {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (kStarted != CURLE_OK)
    fail(ErrorCode::kNetwork, "cannot start libcurl: {}", curl_easy_strerror(kStarted));
  CURL* curl = curl_easy_init();
  if (curl == nullptr) throw std::bad_alloc();
  return curl;
}

// Extracts the address from a Link header's `<address>; rel="next"`.
std::string next_link(std::string_view links) {
  const size_t relation = links.find("rel=\"next\"");
  const size_t close = links.rfind('>', relation);
  const size_t open = links.rfind('<', close);
  if (relation == std::string_view::npos || close == std::string_view::npos ||
      open == std::string_view::npos) {
    return "";
  }
  return std::string(links.substr(open + 1, close - open - 1));
}

// Parses the hub's RateLimit header, such as `"api";r=0;t=55`, where r is the number of requests left and t
// the seconds until the quota is renewed. Returns t if r is 0.
std::optional<int64_t> seconds_until_quota(std::string_view rate_limit) {
  for (const std::string_view quota : split(rate_limit, ",")) {
    const std::vector<std::string_view> words = split(quota, ";= \t");
    const auto number_after = [&](std::string_view key) {
      const auto found = std::ranges::find(words, key);
      return words.end() - found > 1 ? parse_number<int64_t>(found[1]) : std::nullopt;
    };
    if (number_after("r") == 0) return number_after("t");
  }
  return std::nullopt;
}

// One request and its response. libcurl's own redirect handling is off, so that the token and the proxy are
// chosen again for each URL in a chain of redirects.
class Hop {
 public:
  Hop(CURL* curl, const HttpRequest& request, const BodySink& sink)
      : curl_(curl), request_(request), sink_(sink) {
    curl_easy_reset(curl_);
    curl_easy_setopt(curl_, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl_, CURLOPT_USERAGENT, "telquel");
    curl_easy_setopt(curl_, CURLOPT_BUFFERSIZE, kBufferBytes);
    curl_easy_setopt(curl_, CURLOPT_ERRORBUFFER, detail_.data());
    curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(curl_, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl_, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl_, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl_, CURLOPT_XFERINFODATA, this);
    if (request.range) {
      const std::string range = fmt::format("{}-{}", request.range->begin, request.range->end - 1);
      curl_easy_setopt(curl_, CURLOPT_RANGE, range.c_str());
    }
  }
  // The curl handle outlives this object, so it must not keep callbacks that point here.
  ~Hop() { curl_easy_reset(curl_); }
  Hop(const Hop&) = delete;
  Hop& operator=(const Hop&) = delete;

  void aim(const std::string& url, const HubSettings& settings, bool with_token) {
    origin_ = origin_of(url);
    const std::string& proxy = is_secure(origin_) ? settings.https_proxy : settings.http_proxy;
    has_proxy_ = !proxy.empty();
    curl_easy_setopt(curl_, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl_, CURLOPT_PROXY, proxy.c_str());
    curl_easy_setopt(curl_, CURLOPT_NOPROXY, settings.no_proxy.c_str());
    if (!settings.ca_file.empty()) {
      curl_easy_setopt(curl_, CURLOPT_CAINFO, settings.ca_file.c_str());
      curl_easy_setopt(curl_, CURLOPT_PROXY_CAINFO, settings.ca_file.c_str());
    }
    if (!settings.ca_folder.empty()) {
      curl_easy_setopt(curl_, CURLOPT_CAPATH, settings.ca_folder.c_str());
      curl_easy_setopt(curl_, CURLOPT_PROXY_CAPATH, settings.ca_folder.c_str());
    }
    if (with_token && !settings.token.empty()) {
      curl_easy_setopt(curl_, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      curl_easy_setopt(curl_, CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
    }
  }

  HttpResponse perform() {
    const CURLcode result = curl_easy_perform(curl_);
    if (thrown_) std::rethrow_exception(thrown_);
    HttpResponse response{.status = status(),
                          .origin = origin_,
                          .error_code = header("X-Error-Code"),
                          .error_message = header("X-Error-Message"),
                          .next_page = next_link(header("Link")),
                          .retry_after = pause_asked_for()};
    if (result != CURLE_OK && !finished_early_) explain(result, response);
    return response;
  }

  std::string redirect() const {
    const char* url = nullptr;
    curl_easy_getinfo(curl_, CURLINFO_REDIRECT_URL, &url);
    return url == nullptr ? "" : url;
  }

 private:
  static size_t on_bytes(const char* data, size_t /*one*/, size_t count, void* context) {
    Hop& hop = *static_cast<Hop*>(context);
    try {
      hop.finished_early_ = !hop.take({data, count});
    } catch (...) {
      // An exception must not unwind through libcurl's C code.
      hop.thrown_ = std::current_exception();
    }
    hop.last_heard_ = Clock::now();
    return hop.thrown_ || hop.finished_early_ ? 0 : count;
  }

  static int on_tick(void* context, curl_off_t /*to_receive*/, curl_off_t /*received*/,
                     curl_off_t /*to_send*/, curl_off_t /*sent*/) {
    const Hop& hop = *static_cast<const Hop*>(context);
    const bool stalled = Clock::now() - hop.last_heard_ > hop.request_.stall_timeout;
    return stalled || hop.request_.stop.stop_requested() ? 1 : 0;
  }

  bool take(std::string_view bytes) {
    constexpr int64_t kLongestIgnoredBody = 1 << 20;
    if (received_ == 0 && status() == 206) start_ = start_of_range();
    const int64_t offset = start_ + received_;
    received_ += std::ssize(bytes);
    return status() == 200 || status() == 206 ? sink_(offset, bytes) : received_ < kLongestIgnoredBody;
  }

  int64_t start_of_range() const {
    constexpr std::string_view kUnit = "bytes ";
    const std::string range = header("Content-Range");
    int64_t start = -1;
    if (range.starts_with(kUnit))
      std::from_chars(range.data() + kUnit.size(), range.data() + range.size(), start);
    if (start < 0 || start > request_.range.value_or(ByteRange{}).begin) {
      fail(ErrorCode::kNetwork, "{} sent the range {}, which is not the one asked for; check the proxy",
           origin_, quote(range));
    }
    return start;
  }

  std::chrono::seconds pause_asked_for() const {
    curl_off_t retry_after = 0;  // libcurl reads both a number of seconds and a date
    curl_easy_getinfo(curl_, CURLINFO_RETRY_AFTER, &retry_after);
    const std::optional<int64_t> quota =
        status() == 429 ? seconds_until_quota(header("RateLimit")) : std::nullopt;
    return std::chrono::seconds(std::max<int64_t>(quota.value_or(retry_after), 0));
  }

  int status() const {
    long code = 0;
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  std::string header(const char* name) const {
    curl_header* found = nullptr;
    return curl_easy_header(curl_, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
  }

  void explain(CURLcode result, HttpResponse& response) const {
    const std::string cause =
        result == CURLE_ABORTED_BY_CALLBACK
            ? fmt::format("nothing came for {} s", request_.stall_timeout.count())
            : escape_controls(detail_[0] != '\0' ? detail_.data() : curl_easy_strerror(result));
    const bool untrusted = result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
    const char* check =
        has_proxy_ ? "check the network and the proxy, then try again" : "check the network, then try again";
    response.failure =
        fmt::format("{}; {}", cause, untrusted ? "set SSL_CERT_FILE to the certificates to trust" : check);
    response.worth_retrying = !untrusted;
  }

  CURL* curl_;
  const HttpRequest& request_;
  const BodySink& sink_;
  std::string origin_;
  bool has_proxy_ = false;
  int64_t start_ = 0;
  int64_t received_ = 0;
  Clock::time_point last_heard_ = Clock::now();
  bool finished_early_ = false;
  std::exception_ptr thrown_;
  std::array<char, CURL_ERROR_SIZE> detail_{};
};

}  // namespace

HttpClient::HttpClient(const HubSettings& settings)
    : settings_(settings), origin_(origin_of(settings.endpoint)), curl_(open_curl(), curl_easy_cleanup) {
  if (origin_.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "the hub's address {} is not an http:// or https:// URL; check HF_ENDPOINT",
         quote(settings.endpoint));
  }
  if (!std::ranges::all_of(settings.token, [](char c) { return c > ' ' && c <= '~'; })) {
    fail(ErrorCode::kInvalidArgument,
         "the hub token holds a space or a character that is not printable ASCII; check HF_TOKEN and the "
         "token file");
  }
}

HttpResponse HttpClient::get(const HttpRequest& request, const BodySink& sink) {
  std::string url = request.url;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    const std::string origin = origin_of(url);
    if (origin.empty() || (is_secure(origin_) && !is_secure(origin))) {
      return {.origin = origin_,
              .failure = fmt::format("it points to {}, which is not {}", quote(url.substr(0, url.find('?'))),
                                     is_secure(origin_) ? "HTTPS" : "HTTP or HTTPS")};
    }
    Hop hop(curl_.get(), request, sink);
    hop.aim(url, settings_, origin == origin_);
    HttpResponse response = hop.perform();
    response.url = std::exchange(url, hop.redirect());
    if (url.empty()) return response;
  }
  return {.origin = origin_, .failure = "it redirects without end; check HF_ENDPOINT and the proxy"};
}

std::string escape_for_url(std::string_view text, std::string_view keep) {
  constexpr std::string_view kUnreserved =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~";
  std::string escaped;
  for (const char c : text) {
    const bool plain =
        kUnreserved.find(c) != std::string_view::npos || keep.find(c) != std::string_view::npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return escaped;
}

}  // namespace telquel::hub
