#include "server/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/ascii.h"
#include "base/error.h"
#include "server/failure.h"

namespace telquel::server {
namespace {

bool lists(const std::vector<std::string>& allowed, std::string_view value) {
  return std::ranges::any_of(allowed,
                             [&](const std::string& entry) { return entry == "*" || entry == value; });
}

bool consists_of(std::string_view text, std::string_view characters) {
  return !text.empty() && text.find_first_not_of(characters) == std::string_view::npos;
}

std::string without_port(std::string_view host) {
  const size_t colon = host.rfind(':');
  const bool has_port = colon != std::string_view::npos && consists_of(host.substr(colon + 1), "0123456789");
  return lower_case(has_port ? host.substr(0, colon) : host);
}

std::string digest_of(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
  if (SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data()) == nullptr)
    throw Failure(500, "the key could not be checked");
  return {bytes.begin(), bytes.end()};
}

// Compares digests in constant time, so that the timing reveals nothing of the key, not even its length.
bool is_same_secret(std::string_view given, std::string_view key) {
  return CRYPTO_memcmp(digest_of(given).data(), digest_of(key).data(), SHA256_DIGEST_LENGTH) == 0;
}

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  if (lower_case(authorization.substr(0, kScheme.size())) != kScheme) return {};
  return authorization.substr(
      std::min(authorization.find_first_not_of(' ', kScheme.size()), authorization.size()));
}

}  // namespace

Access::Access(AccessOptions options, bool on_loopback)
    : options_(std::move(options)), on_loopback_(on_loopback) {
  for (std::string& host : options_.hosts) host = without_port(host);
  for (std::string& origin : options_.origins) {
    origin = lower_case(origin);
    if (origin.ends_with('/')) origin.pop_back();
  }
}

// A numeric address needs no --allow-host, because DNS rebinding works only through a name.
bool Access::knows_host(const std::string& name) const {
  if (name == "localhost" || name == "[::1]" || lists(options_.hosts, name)) return true;
  if (consists_of(name, "0123456789.")) return !on_loopback_ || name.starts_with("127.");
  return !on_loopback_ && name.starts_with('[') && consists_of(name, "[0123456789abcdef:.]");
}

void Access::check_caller(const HttpRequest& request) const {
  const std::string host = lower_case(request.header("host"));
  if (host.empty()) throw Failure(400, "the request has no Host header", "there is no Host header");
  if (!knows_host(without_port(host)))
    throw Failure(403, fmt::format("the host {} is not allowed; see --allow-host", quote(host)),
                  "the host is not allowed");

  if (!request.headers.contains("origin")) return;
  const std::string origin = lower_case(request.header("origin"));
  if (origin != "http://" + host && origin != "https://" + host && !lists(options_.origins, origin))
    throw Failure(403, fmt::format("the origin {} is not allowed; see --allow-origin", quote(origin)),
                  "the origin is not allowed");
}

void Access::check_key(const HttpRequest& request) const {
  bool is_known = options_.api_keys.empty();
  for (const std::string& key : options_.api_keys) {
    is_known |= is_same_secret(bearer_token(request.header("authorization")), key);
    is_known |= is_same_secret(request.header("x-api-key"), key);
  }
  if (!is_known)
    throw Failure(401,
                  "the API key is missing or wrong; send it as Authorization: Bearer KEY, or x-api-key: KEY");
}

Headers Access::sharing_headers(const HttpRequest& request) const {
  const std::string origin(request.header("origin"));
  if (origin.empty() || !lists(options_.origins, lower_case(origin))) return {};
  Headers headers{
      {"Access-Control-Allow-Origin", origin}, {"Access-Control-Expose-Headers", "*"}, {"Vary", "Origin"}};
  if (request.method == "OPTIONS") {
    headers.emplace_back("Access-Control-Allow-Methods", "GET, POST");
    headers.emplace_back("Access-Control-Allow-Headers", request.header("access-control-request-headers"));
    headers.emplace_back("Access-Control-Max-Age", "600");
  }
  return headers;
}

std::string cache_scope(const HttpRequest& request, std::string_view salt) {
  const std::string_view authorization = request.header("authorization");
  const std::string_view bearer = bearer_token(authorization);
  std::string digests = digest_of(salt);
  for (const std::string_view credential :
       std::set{bearer.empty() ? authorization : bearer, request.header("x-api-key")}) {
    if (!credential.empty()) digests += digest_of(credential);
  }
  return digest_of(digests);
}

}  // namespace telquel::server
