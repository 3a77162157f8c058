#include "base/error.h"
#include "server/routes/fields.h"
#include "server/routes/routes.h"
#include "server/served_model.h"
#include "text/text_stream.h"

namespace telquel::server {
namespace {

// The names are llama.cpp's, and vLLM's.
std::vector<TokenId> encode_text(const Place& body, const Tokenizer& tokenizer) {
  EncodeOptions options = tokenizer.prompt_options();
  options.add_special = first_of(body, {"add_special", "add_special_tokens"}).flag_or(options.add_special);
  options.parse_special = body["parse_special"].flag_or(options.parse_special);
  return tokenizer.encode(first_of(body, {"prompt", "content"}).text(), options);
}

}  // namespace

HttpResponse count_tokens(const Query& query) {
  const std::vector<TokenId> ids = query.model.encode(*read_message_prompt(query.body).conversation);
  return {.body = object({{"input_tokens", ids.size()}}).text()};
}

HttpResponse tokenize(const Query& query) {
  refuse_any(query.body, {{"return_token_strs", "false"}, {"with_pieces", "false"}});
  const std::vector<TokenId> ids = query.body["messages"]
                                       ? query.model.encode(*read_chat_completion(query.body).conversation)
                                       : encode_text(query.body, query.model.tokenizer());
  return {.body = object({{"tokens", array_of(ids)},
                          {"count", ids.size()},
                          {"max_model_len", query.model.traits().context}})
                      .text()};
}

HttpResponse detokenize(const Query& query) {
  const std::vector<TokenId> ids = read_ids(query.body["tokens"]);
  for (const TokenId id : ids) {
    if (!query.model.tokenizer().contains(id))
      query.body["tokens"].reject(fmt::format("holds {}, which is not in the vocabulary", id));
  }
  const std::string text = decode(query.model.tokenizer(), ids, true);
  return {.body = object({{"content", text}, {"prompt", text}}).text()};
}

HttpResponse apply_template(const Query& query) {
  return {
      .body =
          object({{"prompt", query.model.render(*read_chat_completion(query.body).conversation)}}).text()};
}

}  // namespace telquel::server
