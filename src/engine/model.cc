#include "telquel/model.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "chat/chat_format.h"
#include "chat/reply_parser.h"
#include "engine/engine.h"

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

// A vocabulary may be padded beyond its tokenizer, or fall short of it.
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

void add_text(const std::vector<ReplyEvent>& events, Token& token) {
  for (const ReplyEvent& event : events) {
    if (event.kind == ReplyEvent::Kind::kContent) token.text += event.text;
    if (event.kind == ReplyEvent::Kind::kReasoning) token.reasoning += event.text;
  }
}

}  // namespace

Generation::Generation(std::shared_ptr<Engine> engine, std::shared_ptr<Request> request)
    : engine_(std::move(engine)), request_(std::move(request)) {}

Generation& Generation::operator=(Generation&& other) noexcept {
  Generation replaced(std::move(other));
  engine_.swap(replaced.engine_);
  request_.swap(replaced.request_);
  parser_.swap(replaced.parser_);
  parser_finished_ = replaced.parser_finished_;
  return *this;
}

std::optional<Token> Generation::next() {
  std::optional<Token> token = engine_->next(*request_);
  if (!parser_ || parser_finished_) return token;
  if (token) add_text(parser_->push(token->id, std::exchange(token->text, {})), *token);
  parser_finished_ = engine_->is_drained(*request_);
  if (!parser_finished_) return token;
  const std::vector<ReplyEvent> held_back = parser_->finish(finish_reason());
  if (token) add_text(held_back, *token);
  return token;
}

bool Generation::advance() { return engine_->advance(*request_); }

FinishReason Generation::finish_reason() const { return request_->finish_reason(); }

int64_t Generation::reused_tokens() const { return request_->reused; }

const std::vector<Logprobs>& Generation::prompt_logprobs() const { return request_->prompt_logprobs; }

DraftCounts Generation::drafts() const { return request_->drafts; }

const Message& Generation::message() const {
  if (!parser_) fail(ErrorCode::kInvalidArgument, "only the reply of a chat has a message");
  return parser_->message();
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
    if (const auto* attend = std::get_if<Attend>(&node.op)) return attend->heads;
    if (const auto* shared = std::get_if<AttendShared>(&node.op)) return shared->sinks.cols;
  }
  return 0;
}

bool Model::has_tokenizer() const { return engine_->traits().tokenizer != nullptr; }

std::vector<TokenId> Model::encode(std::string_view text, bool add_special) const {
  const Tokenizer& tokenizer = tokenizer_of(*engine_);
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

Generation Model::chat(const Conversation& conversation, GenerateOptions options,
                       const ToolOptions& tools) const {
  const std::vector<TokenId> prompt = encode(conversation);
  ReplyFormat format =
      chat_->reply_format(conversation, rules_of(tools, std::exchange(options.json_schema, {})));
  Generation generation(
      engine_, engine_->submit(prompt, std::move(options), engine_->constraints().for_reply(format)));
  generation.parser_ = std::make_shared<ReplyParser>(std::move(format), tokenizer_of(*engine_), prompt);
  return generation;
}

}  // namespace telquel
