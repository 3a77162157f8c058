#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "telquel/chat.h"
#include "telquel/error.h"
#include "telquel/options.h"
#include "telquel/types.h"

namespace telquel {

class ChatFormat;
class Engine;
class Request;

// Natural logarithms of the model's own probabilities for one place in a text. No sampling option changes
// them.
struct Logprobs {
  struct Alternative {
    TokenId id;
    float logprob;
    bool operator==(const Alternative&) const = default;
  };
  float logprob = 0;             // of the token that is there
  std::vector<Alternative> top;  // the likeliest tokens, best first; ties go to the lowest id
  bool operator==(const Logprobs&) const = default;
};

struct Token {
  TokenId id;
  // Valid UTF-8. Text that is half a character, or might begin a stop string, comes with a later token.
  std::string text;
  std::optional<Logprobs> logprobs;  // see GenerateOptions::logprobs
  std::string reasoning;             // in Model::chat, where `text` is then only the reply's content
};

struct ToolOptions {
  std::string choice = "auto";  // or "none", "required", or the name of the tool to call once
  bool parallel = true;         // whether a reply may have several calls
};

enum class FinishReason { kNotFinished, kEndOfText, kStopString, kMaxTokens, kContextFull, kCancelled };

// See SpeculationOptions.
struct DraftCounts {
  int64_t checked = 0;   // tokens
  int64_t accepted = 0;  // each of which saved a step
};

// One reply in progress. Destroying it cancels the reply.
class TELQUEL_API Generation {
 public:
  Generation(Generation&&) noexcept = default;
  Generation& operator=(Generation&&) noexcept;

  // Computes until this reply has another token, or has ended. An end-of-text token is returned too.
  std::optional<Token> next();

  // For callers that have work to do between steps: runs at most one, and returns whether next() would now
  // return without computing.
  bool advance();

  // Known once next() has returned nothing.
  FinishReason finish_reason() const;

  // How much of the prompt did not have to be computed: see GenerateOptions::reuse_prefix.
  // Known once next() has returned.
  int64_t reused_tokens() const;

  // Of each token of the prompt but the first: see GenerateOptions::prompt_logprobs. Known once next() has
  // returned.
  const std::vector<Logprobs>& prompt_logprobs() const;

  // Known once next() has returned nothing.
  DraftCounts drafts() const;

  // Of Model::chat: the reply so far, with its tool calls, to append to the conversation. Where the last
  // message is being continued, it has only what is new.
  const Message& message() const;

 private:
  friend class Model;
  Generation(std::shared_ptr<Engine> engine, std::shared_ptr<Request> request);

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<Request> request_;
  std::optional<Message> message_;  // of a chat
};

// A loaded checkpoint. Copies share it, and any thread may use it. Generations that exist at the same time
// are computed in one batch, and each gives exactly what it would give alone. Failures throw Error.
class TELQUEL_API Model {
 public:
  // `name` is a folder, a weights file, or a hub name such as "openai-community/gpt2".
  explicit Model(std::string_view name, const ModelOptions& options = {});

  int64_t context() const;     // the most tokens in a prompt and its reply together
  int64_t vocabulary() const;  // the number of logits
  int64_t layers() const;
  int64_t heads() const;  // of attention, in a layer
  bool has_tokenizer() const;

  // `add_special` adds what the model expects at the start of a text, such as its BOS token.
  // `parse_special` says whether the spelling of a control token becomes that token; if it is not set, the
  // answer is that of the tokenizer's own library.
  std::vector<TokenId> encode(std::string_view text, bool add_special = true,
                              std::optional<bool> parse_special = std::nullopt) const;
  // `keep_special` spells out control tokens, which otherwise have no text.
  std::string decode(std::span<const TokenId> ids, bool keep_special = false) const;
  // What one token adds to a text, which may be part of a character.
  std::string token_bytes(TokenId id) const;

  // Whether encode() can take a conversation: the model has a native format or a chat template.
  bool has_chat_format() const;
  // The whole prompt. Markers that are spelt inside a message stay text.
  std::vector<TokenId> encode(const Conversation& conversation) const;
  // The message to append to `conversation` for the tokens of a reply to it, with its reasoning and its tool
  // calls set apart.
  Message read_reply(const Conversation& conversation, std::span<const Token> reply) const;
  // The system message that comes with the model, as of today; often empty. encode() does not add it.
  std::string default_system_prompt() const;

  // Continues the prompt as it is. Nothing is computed before Generation::next().
  Generation generate(std::span<const TokenId> prompt, GenerateOptions options = {}) const;
  // As generate(encode(conversation)), except that stop strings do not apply before the reply's content.
  Generation generate_reply(const Conversation& conversation, GenerateOptions options = {}) const;
  // Answers in the model's chat format, and sets reasoning and tool calls apart from the text. A JSON schema
  // applies to the text alone. If the last message is the assistant's, it is continued.
  Generation chat(const Conversation& conversation, GenerateOptions options = {},
                  const ToolOptions& tools = {}) const;

 private:
  std::shared_ptr<Engine> engine_;
  std::shared_ptr<const ChatFormat> chat_;  // null without a tokenizer
};

}  // namespace telquel
