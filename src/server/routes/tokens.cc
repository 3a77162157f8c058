#include <functional>

#include "base/error.h"
#include "server/routes/fields.h"
#include "server/routes/routes.h"
#include "server/served_model.h"
#include "tokenizer/streaming/text_stream.h"

namespace telquel::server {
namespace {

std::vector<TokenId> encode_text(const JsonCursor& body, const Tokenizer& tokenizer) {
  return encode_raw_prompt(tokenizer, first_of(body, {"prompt", "content"}).text(),
                           read_prompt_options(body));
}

}  // namespace

HttpResponse count_tokens(const Query& query) {
  const GenerationRequest task = read_message_prompt(query.body);
  const size_t count = query.model.encode(*task.conversation).size();
  return {.body = Json::object({{"input_tokens", count}}).dump(Json::kCompact), .headers = task.headers};
}

HttpResponse count_response_tokens(const Query& query) {
  const GenerationRequest task = read_response(query.body);
  const size_t count = query.model.encode(*task.conversation).size();
  const Json answer = Json::object({{"object", "response.input_tokens"}, {"input_tokens", count}});
  return {.body = answer.dump(Json::kCompact), .headers = task.headers};
}

HttpResponse tokenize(const Query& query) {
  refuse_any(query.body, {{"return_token_strs", "false"}, {"with_pieces", "false"}});
  const std::vector<TokenId> ids = query.body["messages"]
                                       ? query.model.encode(*read_chat_completion(query.body).conversation)
                                       : encode_text(query.body, query.model.tokenizer());
  return {.body = Json::object({{"tokens", Json::written_array(ids, std::identity())},
                                {"count", ids.size()},
                                {"max_model_len", query.model.traits().context}})
                      .dump(Json::kCompact)};
}

HttpResponse detokenize(const Query& query) {
  const std::vector<TokenId> ids = read_ids(query.body["tokens"]);
  for (const TokenId id : ids) {
    if (!query.model.tokenizer().contains(id))
      query.body["tokens"].reject(fmt::format("holds {}, which is not in the vocabulary", id));
  }
  const std::string text = decode(query.model.tokenizer(), ids, true);
  return {.body = Json::object({{"content", text}, {"prompt", text}}).dump(Json::kCompact)};
}

HttpResponse apply_template(const Query& query) {
  const std::string prompt = query.model.render(*read_chat_completion(query.body).conversation);
  return {.body = Json::object({{"prompt", prompt}}).dump(Json::kCompact)};
}

}  // namespace telquel::server
