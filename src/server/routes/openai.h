#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/json/cursor.h"
#include "server/reply_writer.h"

// Helpers shared by OpenAI's three APIs: Chat Completions, Completions and Responses.
namespace telquel::server {

// Returns a token's text. A token that is not valid UTF-8 by itself is escaped, as in "bytes:\xe2\x80".
std::string token_text(const Reply& reply, TokenId id);

// write_logprob() returns one log-probability as a JSON number. write_logprobs() returns the tokens as a list
// of {"token", "id", "logprob", "bytes", "top_logprobs"}.
Json write_logprob(float logprob);
Json write_logprobs(const Reply& reply, std::span<const ScoredToken> tokens);

const char* finish_reason(Ending ending);

// The base class of the Chat Completions and Completions writers. Both APIs stream chunks, each of which
// extends one of the choices.
class ChunkWriter : public ReplyWriter {
 public:
  Json whole(const Reply& reply) const final;
  void end_choice(const Reply& reply) final;
  void end(const Reply& reply) final;
  void keep_alive(const Reply& reply) final;
  void fail(const Reply& reply, const Failure& failure) final;

 protected:
  struct Names {
    std::string_view id_prefix, whole_object, chunk_object;
  };

  ChunkWriter(const Names& names, const JsonCursor& body, bool has_logprobs);

  // Returns the JSON members that hold a finished choice's text, such as "message" or "text".
  virtual Json whole_choice(const Choice& choice) const = 0;
  virtual Json empty_change() const = 0;
  virtual Json logprobs(const Reply& reply, std::span<const ScoredToken> tokens) const = 0;

  void emit_chunk(const Reply& reply, Json change, std::span<const ScoredToken> tokens = {});

 private:
  Json envelope(const Reply& reply, std::string_view kind, const Json& choices) const;

  Names names_;
  bool has_logprobs_;
  bool usage_apart_;
};

}  // namespace telquel::server
