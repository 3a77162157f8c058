#include "telquel/model.h"

#include "base/error.h"
#include "chat/chat_format.h"
#include "chat/reply_parser.h"
#include "chat/system_prompt.h"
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

}  // namespace

Generation::Generation(std::shared_ptr<Engine> engine, std::shared_ptr<Request> request)
    : engine_(std::move(engine)), request_(std::move(request)) {}

Generation& Generation::operator=(Generation&& other) noexcept {
  Generation replaced(std::move(other));
  engine_.swap(replaced.engine_);
  request_.swap(replaced.request_);
  return *this;
}

std::optional<Token> Generation::next() { return engine_->next(*request_); }

bool Generation::advance() { return engine_->advance(*request_); }

FinishReason Generation::finish_reason() const { return request_->finish_reason(); }

int64_t Generation::reused_tokens() const { return request_->reused; }

const std::vector<Logprobs>& Generation::prompt_logprobs() const { return request_->prompt_logprobs; }

DraftCounts Generation::drafts() const { return request_->drafts; }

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
  return telquel::decode(tokenizer_of(*engine_), ids, keep_special);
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

std::string Model::default_system_prompt() const {
  return read_system_prompt(engine_->runtime().checkpoint().folder(), local_date());
}

Generation Model::generate(std::span<const TokenId> prompt, GenerateOptions options) const {
  return {engine_, engine_->submit(prompt, std::move(options))};
}

}  // namespace telquel
