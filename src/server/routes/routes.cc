#include "server/routes/routes.h"

#include <array>

namespace telquel::server {
namespace {

constexpr auto kEndpoints = std::to_array<Endpoint>({
    {.method = "POST", .path = "/v1/chat/completions", .read_task = read_chat_completion},
    {.method = "POST", .path = "/v1/completions", .read_task = read_completion},
    {.method = "POST", .path = "/v1/responses", .read_task = read_response},
    {.method = "POST", .path = "/v1/responses/input_tokens", .answer = count_response_tokens},
    {.method = "POST", .path = "/v1/messages", .read_task = read_message},
    {.method = "POST", .path = "/v1/messages/count_tokens", .answer = count_tokens},
    {.method = "POST", .path = "/tokenize", .answer = tokenize},
    {.method = "POST", .path = "/detokenize", .answer = detokenize},
    {.method = "POST", .path = "/apply-template", .answer = apply_template},
    {.method = "GET", .path = "/v1/models", .answer = list_models},
    {.method = "GET", .path = "/v1/models/*", .answer = describe_model},
    {.method = "GET", .path = "/metrics", .answer = report_metrics},
    {.method = "GET", .path = "/health", .answer = report_health, .needs_key = false},
    {.method = "GET", .path = "/", .answer = show_page, .needs_key = false},
    {.method = "GET", .path = "/page/*", .answer = show_page, .needs_key = false},
});

}  // namespace

const Endpoint* find_endpoint(std::string_view path) {
  for (const Endpoint& route : kEndpoints) {
    const std::string_view stem = route.path.substr(0, route.path.find('*'));
    if (stem == route.path ? path == stem : path.starts_with(stem)) return &route;
  }
  return nullptr;
}

}  // namespace telquel::server
