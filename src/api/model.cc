#include "telquel/model.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "chat/chat_format.h"
#include "chat/formats/continuation.h"
#include "chat/reply/reply_parser.h"
#include "engine/engine.h"
#include "program/op_traits.h"

namespace telquel {
namespace {

const Tokenizer& tokenizer_of(const Engine& engine) {
  if (engine.traits().tokenizer == nullptr) {
    fail(ErrorCode::kNotFound, "this model has no tokenizer; give token ids, or name a tokenizer");
  }
  return *engine.traits().tokenizer;
}

const PromptEncoder& encoder_of(const ChatFormat* chat) {
  if (chat == nullptr)
    fail(ErrorCode::kNotFound, "this model has no tokenizer, which a chat needs; name one");
  return chat->encoder();
}

// The model's vocabulary may be larger or smaller than its tokenizer's. An id that either has can be decoded.
void check_ids(const Engine& engine, std::span<const TokenId> ids) {
  const int64_t size = std::max<int64_t>(engine.traits().vocabulary, tokenizer_of(engine).size());
  for (const TokenId id : ids) {
    if (id < 0 || id >= size)
      fail(ErrorCode::kInvalidArgument, "token id {} is out of range: the vocabulary is 0 to {}", id,
           size - 1);
  }
}

ReplyRules rules_of(const ToolOptions& tools, std::string json_schema) {
  ReplyRules rules{.parallel_calls = tools.parallel, .json_schema = std::move(json_schema)};
  if (tools.choice == "auto") return rules;
  rules.tool_choice = tools.choice == "none" ? ToolChoice::kNone : ToolChoice::kRequired;
  if (tools.choice == "none" || tools.choice == "required") return rules;
  rules.allowed_tools = {tools.choice};
  rules.parallel_calls = false;
  return rules;
}

void extend(Message& message, const ReplyEvent& event) {
  switch (event.kind) {
    case ReplyEvent::Kind::kReasoning:
      message.reasoning += event.text;
      break;
    case ReplyEvent::Kind::kContent:
      message.content += event.text;
      break;
    case ReplyEvent::Kind::kCallStart:
      message.tool_calls.push_back({.id = event.id, .name = event.text});
      break;
    case ReplyEvent::Kind::kArguments:
      message.tool_calls.back().arguments += event.text;
      break;
    case ReplyEvent::Kind::kCallEnd:
      break;
  }
}

}  // namespace

Generation::Generation(std::shared_ptr<Engine> engine, std::shared_ptr<Request> request)
    : engine_(std::move(engine)), request_(std::move(request)) {}

Generation& Generation::operator=(Generation&& other) noexcept {
  Generation replaced(std::move(other));
  engine_.swap(replaced.engine_);
  request_.swap(replaced.request_);
  message_.swap(replaced.message_);
  return *this;
}

std::optional<Token> Generation::next() {
  std::optional<OutputToken> token = engine_->next(*request_);
  if (!token) return std::nullopt;
  if (message_) {
    for (const ReplyEvent& event : token->events) extend(*message_, event);
  }
  return static_cast<Token&&>(*token);
}

bool Generation::advance() { return engine_->advance(*request_); }

FinishReason Generation::finish_reason() const { return request_->finish_reason(); }

int64_t Generation::reused_tokens() const { return request_->reused; }

const std::vector<Logprobs>& Generation::prompt_logprobs() const { return request_->prompt_logprobs; }

DraftCounts Generation::drafts() const { return request_->drafts; }

const Message& Generation::message() const {
  if (!message_) fail(ErrorCode::kInvalidArgument, "only the reply of a chat has a message");
  return *message_;
}

Model::Model(std::string_view name, const ModelOptions& options)
    : engine_(std::make_shared<Engine>(name, options)) {
  if (has_tokenizer()) chat_ = std::make_shared<ChatFormat>(tokenizer_of(*engine_), options.chat_template);
}

int64_t Model::context() const { return engine_->traits().context; }

int64_t Model::vocabulary() const { return engine_->traits().vocabulary; }

int64_t Model::layers() const { return engine_->runtime().program().layers(); }

int64_t Model::heads() const {
  for (const Node& node : engine_->runtime().program().nodes) {
    if (const int64_t count = traits(node.op).query_heads; count > 0) return count;
  }
  return 0;
}

bool Model::has_tokenizer() const { return engine_->traits().tokenizer != nullptr; }

std::vector<TokenId> Model::encode(std::string_view text, bool add_special,
                                   std::optional<bool> parse_special) const {
  const Tokenizer& tokenizer = tokenizer_of(*engine_);
  if (parse_special)
    return encode_raw_prompt(tokenizer, text,
                             {add_special ? std::nullopt : std::optional(false), parse_special});
  EncodeOptions options = tokenizer.prompt_options();
  options.add_special &= add_special;
  return tokenizer.encode(text, options);
}

std::string Model::decode(std::span<const TokenId> ids, bool keep_special) const {
  check_ids(*engine_, ids);
  return telquel::decode(tokenizer_of(*engine_), ids, keep_special);
}

std::string Model::token_bytes(TokenId id) const {
  check_ids(*engine_, {&id, 1});
  return tokenizer_of(*engine_).bytes(id, /*starts_text=*/false);
}

bool Model::has_chat_format() const { return chat_ && chat_->exists(); }

std::vector<TokenId> Model::encode(const Conversation& conversation) const {
  return encoder_of(chat_.get()).encode(conversation);
}

Message Model::read_reply(const Conversation& conversation, std::span<const Token> reply) const {
  const std::vector<TokenId> prompt = encode(conversation);
  ReplyParser parser(chat_->reply_format(conversation), tokenizer_of(*engine_), prompt);
  for (const Token& token : reply) parser.push(token.id, token.text);
  parser.finish();
  return parser.message();
}

std::string Model::default_system_prompt() const { return engine_->default_system_prompt(); }

Generation Model::generate(std::span<const TokenId> prompt, GenerateOptions options) const {
  return {engine_, engine_->submit(prompt, std::move(options))};
}

Generation Model::generate_reply(const Conversation& conversation, GenerateOptions options) const {
  const std::vector<TokenId> prompt = encode(conversation);
  ChatReading reading{chat_->reply_format(conversation), /*as_written=*/true};
  return {engine_, engine_->submit(prompt, std::move(options), nullptr, std::move(reading))};
}

Generation Model::chat(const Conversation& conversation, GenerateOptions options,
                       const ToolOptions& tools) const {
  const Conversation asked = continued_by_default(conversation);
  const std::vector<TokenId> prompt = encode(asked);
  ReplyFormat format = chat_->reply_format(asked, rules_of(tools, std::exchange(options.json_schema, {})));
  std::unique_ptr<Constraint> constraint = engine_->constraints().for_reply(format);
  Generation generation(engine_, engine_->submit(prompt, std::move(options), std::move(constraint),
                                                 ChatReading{std::move(format)}));
  generation.message_ = Message{.role = Role::kAssistant};
  return generation;
}

}  // namespace telquel
