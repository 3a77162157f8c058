#pragma once

#include <string_view>

#include "base/json/cursor.h"
#include "server/http/message.h"
#include "server/task.h"

namespace telquel::server {

class Metrics;
class ServedModel;

// The routes that generate text. Each function parses a request's body, and needs no socket or model.
GenerationRequest read_chat_completion(const JsonCursor& body);
GenerationRequest read_completion(const JsonCursor& body);
GenerationRequest read_response(const JsonCursor& body);
GenerationRequest read_message(const JsonCursor& body);
GenerationRequest read_message_prompt(const JsonCursor& body);  // for counting tokens; it sets no writer

// The input of the routes that answer at once, without generating text.
struct Query {
  const JsonCursor& body;  // null for a GET
  const ServedModel& model;
  const Metrics& metrics;
  std::string_view path;
};

HttpResponse count_tokens(const Query& query);
HttpResponse count_response_tokens(const Query& query);
HttpResponse tokenize(const Query& query);
HttpResponse detokenize(const Query& query);
HttpResponse apply_template(const Query& query);
HttpResponse list_models(const Query& query);
HttpResponse describe_model(const Query& query);
HttpResponse show_page(const Query& query);
HttpResponse report_health(const Query& query);
HttpResponse report_metrics(const Query& query);

struct Endpoint {
  std::string_view method;
  std::string_view path;  // a final * stands for any text
  // Exactly one of these is set: `read_task` for a route that generates text, and `answer` for any other.
  GenerationRequest (*read_task)(const JsonCursor& body) = nullptr;
  HttpResponse (*answer)(const Query& query) = nullptr;
  bool needs_key = true;
};

// The endpoint whose path matches, or null.
const Endpoint* find_endpoint(std::string_view path);

}  // namespace telquel::server
