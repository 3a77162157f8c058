#include "server/failure.h"

#include <algorithm>
#include <array>
#include <new>

#include "base/error.h"

namespace telquel::server {
namespace {

struct Names {
  int status;
  const char* code;
  const char* anthropic_type;
  const char* reason;
};

constexpr auto kErrorNames = std::to_array<Names>({
    {400, "invalid_request", "invalid_request_error", "the request is not valid"},
    {401, "invalid_api_key", "authentication_error", "the API key is missing or wrong"},
    {403, "forbidden", "permission_error", "the caller is not allowed"},
    {404, "not_found", "not_found_error", "there is no such route or file"},
    {413, "request_too_large", "request_too_large", "the request is too large"},
    {429, "rate_limit_exceeded", "rate_limit_error", "the queue is full"},
    {500, "server_error", "api_error", "the server failed"},
    {503, "server_unavailable", "overloaded_error", "the server cannot answer now"},
});

const Names& names_of(int status) {
  const auto* found = std::ranges::find(kErrorNames, status, &Names::status);
  return found != kErrorNames.end() ? *found : names_of(status < 500 ? 400 : 500);
}

// Clients retry after a 5xx status, so an error that would only recur, such as a broken template, gets 400.
int status_of(ErrorCode code) {
  if (code == ErrorCode::kOutOfMemory || code == ErrorCode::kCancelled) return 503;
  return code == ErrorCode::kIo || code == ErrorCode::kNetwork ? 500 : 400;
}

const char* reason_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kUnsupported:
      return "the request asks for something that is not supported";
    case ErrorCode::kInvalidArgument:
      return "a field is missing or not valid";
    case ErrorCode::kBadFile:
      return "the JSON, the chat template or the model's logits are not valid";
    case ErrorCode::kOutOfMemory:
      return "the server is out of memory";
    default:
      return nullptr;
  }
}

}  // namespace

Failure Failure::overflow(int64_t tokens, int64_t context) {
  // A reply needs at least one token of room.
  const int64_t maximum = tokens > context ? context : context - 1;
  Failure failure(400,
                  fmt::format("This model's maximum context length is {} tokens; the prompt is too long: "
                              "{} tokens > {} maximum.",
                              context, tokens, maximum),
                  "the prompt is too long");
  failure.is_overflow_ = true;
  return failure;
}

Failure Failure::from(const std::exception& error) {
  if (const auto* failure = dynamic_cast<const Failure*>(&error)) return *failure;
  if (const auto* known = dynamic_cast<const Error*>(&error))
    return {status_of(known->code()), error.what(), reason_of(known->code())};
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr)
    return {503, "the server is out of memory", reason_of(ErrorCode::kOutOfMemory)};
  return {500, error.what()};
}

const char* Failure::code() const {
  return is_overflow_ ? "context_length_exceeded" : names_of(status_).code;
}

const char* Failure::reason() const { return reason_ != nullptr ? reason_ : names_of(status_).reason; }

Json Failure::for_openai() const {
  return Json::object(
      {{"error", Json::object({{"message", what()},
                               {"type", status_ < 500 ? "invalid_request_error" : "server_error"},
                               {"param", nullptr},
                               {"code", code()}})}});
}

Json Failure::for_anthropic() const {
  std::string_view message = what();
  if (is_overflow_) {
    message.remove_prefix(message.find("prompt is too long"));
    message.remove_suffix(1);
  }
  return Json::object(
      {{"error", Json::object({{"type", names_of(status_).anthropic_type}, {"message", message}})}});
}

HttpResponse Failure::response(const HttpRequest& request) const {
  const bool anthropic =
      request.path.starts_with("/v1/messages") || request.headers.contains("anthropic-version");
  HttpResponse response{
      .status = status_,
      .body = (anthropic ? for_anthropic().set("type", "error") : for_openai()).dump(Json::kCompact)};
  if (status_ == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status_ == 429 || status_ == 503) response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace telquel::server
