#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "telquel/model.h"
#include "tokenizer/tokenizer.h"

namespace telquel::server {

// A contiguous piece of a reply: reasoning, text or one tool call.
struct Part {
  enum class Kind { kReasoning, kText, kCall };

  Kind kind;
  std::string text;  // for a tool call, its arguments
  std::string name;  // name, id and is_whole are for tool calls only
  std::string id;
  bool is_whole = false;
  size_t first_token = 0, end_token = 0;  // the part's range in Choice::tokens
};

struct ScoredToken {
  TokenId id;
  std::optional<Logprobs> logprobs;  // the first token of a prompt has none
  int64_t offset;                    // the token's position in the choice's text, in characters
};

enum class Ending { kNone, kEndOfText, kStopString, kMaxTokens, kContextFull, kCalls };

struct Choice {
  int64_t index = 0;
  std::vector<Part> parts;
  std::vector<ScoredToken> tokens;  // empty unless log-probabilities were asked for
  size_t told_tokens = 0;           // how many of `tokens` the stream has already sent
  Ending ending = Ending::kNone;
  std::string stop_string;

  std::span<const ScoredToken> fresh_tokens() const { return std::span(tokens).subspan(told_tokens); }
  bool is_cut_off() const { return ending == Ending::kMaxTokens || ending == Ending::kContextFull; }

  std::string joined(Part::Kind kind) const {
    std::string text;
    for (const Part& part : parts) {
      if (part.kind == kind) text += part.text;
    }
    return text;
  }
};

struct Usage {
  int64_t prompt = 0;  // tokens
  int64_t cached = 0;  // prompt tokens that came from the prefix cache
  int64_t generated = 0;
  int64_t reasoning = 0;  // generated tokens that are reasoning
};

// The answer to a request so far. The choices are filled in one after the other.
struct Reply {
  const Tokenizer& tokenizer;
  std::string model;
  std::string id;
  int64_t created = 0;  // in seconds since 1970
  int64_t wanted_choices = 1;
  std::vector<Choice> choices;
  Usage usage;

  const Choice& choice() const { return choices.back(); }
  const Part& part() const { return choice().parts.back(); }
  bool is_last_choice() const { return std::ssize(choices) == wanted_choices; }
};

}  // namespace telquel::server
