#include "server/routes/openai.h"

#include <cmath>

#include "base/error.h"
#include "base/parse.h"
#include "base/utf8.h"

namespace telquel::server {
namespace {

Json write_token(const Reply& reply, TokenId id, float logprob) {
  const auto value_of = [](char byte) { return static_cast<int>(static_cast<uint8_t>(byte)); };
  return Json::object({{"token", token_text(reply, id)},
                       {"id", id},
                       {"logprob", write_logprob(logprob)},
                       {"bytes", Json::written_array(reply.tokenizer.bytes(id, false), value_of)}});
}

Json write_usage(const Usage& usage) {
  return Json::object({{"prompt_tokens", usage.prompt},
                       {"completion_tokens", usage.generated},
                       {"total_tokens", usage.prompt + usage.generated},
                       {"prompt_tokens_details", Json::object({{"cached_tokens", usage.cached}})},
                       {"completion_tokens_details", Json::object({{"reasoning_tokens", usage.reasoning}})}});
}

}  // namespace

std::string token_text(const Reply& reply, TokenId id) {
  std::string bytes = reply.tokenizer.bytes(id, false);
  if (find_invalid_utf8(bytes) == std::string::npos) return bytes;
  std::string text = "bytes:";
  for (const char byte : bytes) text += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return text;
}

// JSON has no infinity, so OpenAI writes -9999 for an impossible token. Other values are converted through
// their decimal text, because widening a float to a double would add meaningless digits.
Json write_logprob(float logprob) {
  if (!std::isfinite(logprob)) return -9999.0;
  return parse_number<double>(fmt::format("{}", logprob));
}

Json write_logprobs(const Reply& reply, std::span<const ScoredToken> tokens) {
  const auto alternative = [&](const Logprobs::Alternative& other) {
    return write_token(reply, other.id, other.logprob);
  };
  return Json::written_array(tokens, [&](const ScoredToken& token) {
    return write_token(reply, token.id, token.logprobs->logprob)
        .set("top_logprobs", Json::written_array(token.logprobs->top, alternative));
  });
}

const char* finish_reason(Ending ending) {
  if (ending == Ending::kCalls) return "tool_calls";
  return ending == Ending::kMaxTokens || ending == Ending::kContextFull ? "length" : "stop";
}

ChunkWriter::ChunkWriter(const Names& names, const JsonCursor& body, bool has_logprobs)
    : names_(names),
      has_logprobs_(has_logprobs),
      usage_apart_(body["stream_options"] && body["stream_options"]["include_usage"].flag_or(false)) {}

Json ChunkWriter::envelope(const Reply& reply, std::string_view kind, const Json& choices) const {
  return Json::object({{"id", std::string(names_.id_prefix) + reply.id},
                       {"object", kind},
                       {"created", reply.created},
                       {"model", reply.model},
                       {"choices", choices}});
}

Json ChunkWriter::whole(const Reply& reply) const {
  const Json choices = Json::written_array(reply.choices, [&](const Choice& choice) {
    return whole_choice(choice)
        .set("index", choice.index)
        .set("logprobs", has_logprobs_ ? logprobs(reply, choice.tokens) : Json())
        .set("finish_reason", finish_reason(choice.ending));
  });
  return envelope(reply, names_.whole_object, choices).set("usage", write_usage(reply.usage));
}

// Some clients read `usage` without setting stream_options.include_usage, so the last chunk then carries it.
void ChunkWriter::emit_chunk(const Reply& reply, Json change, std::span<const ScoredToken> tokens) {
  const Choice& choice = reply.choice();
  const bool ends = choice.ending != Ending::kNone;
  change.set("index", choice.index)
      .set("logprobs", tokens.empty() ? Json() : logprobs(reply, tokens))
      .set("finish_reason", ends ? finish_reason(choice.ending) : Json());
  Json chunk = envelope(reply, names_.chunk_object, Json::array({change}));
  if (ends && reply.is_last_choice() && !usage_apart_) chunk.set("usage", write_usage(reply.usage));
  emit(chunk.dump(Json::kCompact));
}

void ChunkWriter::end_choice(const Reply& reply) {
  emit_chunk(reply, empty_change(), reply.choice().fresh_tokens());
}

void ChunkWriter::end(const Reply& reply) {
  if (usage_apart_)
    emit(envelope(reply, names_.chunk_object, Json::array())
             .set("usage", write_usage(reply.usage))
             .dump(Json::kCompact));
  emit("[DONE]");
}

void ChunkWriter::keep_alive(const Reply& reply) { emit_chunk(reply, empty_change()); }

void ChunkWriter::fail(const Reply& /*reply*/, const Failure& failure) {
  emit(failure.for_openai().dump(Json::kCompact));
}

}  // namespace telquel::server
