#include "server/metrics.h"
#include "server/routes/routes.h"
#include "server/served_model.h"

namespace telquel::server {
namespace {

// Returns the model's entry for /v1/models. It has both OpenAI's and Anthropic's fields, and gives the
// context length under each name that clients look for.
Json write_model(const ServedModel& model) {
  const int64_t context = model.traits().context;
  return Json::object({{"id", model.name()},
                       {"object", "model"},
                       {"created", model.loaded_at()},
                       {"owned_by", "telquel"},
                       {"type", "model"},
                       {"display_name", model.name()},
                       {"created_at", "1970-01-01T00:00:00Z"},  // Anthropic's value for an unknown date
                       {"lifecycle", "active"},
                       {"has_chat_format", model.has_chat_format()},
                       {"context_length", context},
                       {"max_model_len", context},
                       {"max_input_tokens", context}});
}

}  // namespace

HttpResponse list_models(const Query& query) {
  return {.body = Json::object({{"object", "list"},
                                {"data", Json::array({write_model(query.model)})},
                                {"has_more", false},
                                {"first_id", query.model.name()},
                                {"last_id", query.model.name()}})
                      .dump(Json::kCompact)};
}

HttpResponse describe_model(const Query& query) {
  return {.body = write_model(query.model).dump(Json::kCompact)};
}

HttpResponse report_health(const Query& query) {
  query.model.check_health();
  return {.body = Json::object({{"status", "ok"}}).dump(Json::kCompact)};
}

HttpResponse report_metrics(const Query& query) {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = query.metrics.write(query.model.counters())};
}

}  // namespace telquel::server
