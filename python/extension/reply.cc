#include "extension/reply.h"

#include <algorithm>

#include "base/stopwatch.h"

namespace telquel::python {
namespace {

// The time slice of Reply::read. Regaining the GIL can take 5 ms, so it must be much longer than that, yet
// short enough for Ctrl-C to feel immediate.
constexpr double kStretchSeconds = 0.05;

}  // namespace

std::unique_ptr<Reply> Reply::generate(const Model& model, std::span<const TokenId> prompt,
                                       GenerateOptions options) {
  auto reply = std::make_unique<Reply>();
  reply->generation_ = model.generate(prompt, std::move(options));
  return reply;
}

std::unique_ptr<Reply> Reply::chat(const Model& model, const ChatRequest& request, GenerateOptions options) {
  auto reply = std::make_unique<Reply>();
  reply->generation_ = model.chat(request.conversation, std::move(options), request.tools);
  reply->message_.emplace();
  return reply;
}

std::unique_ptr<Reply> Reply::logits(const Model& model, std::span<const TokenId> prompt) {
  auto reply = std::make_unique<Reply>();
  GenerateOptions options{.max_tokens = 0, .all_prompt_logits = true};
  options.on_logits = [self = reply.get(), rows = prompt.size()](int64_t /*position*/,
                                                                 std::span<const float> row) {
    self->record("logits", rows, row);
  };
  reply->generation_ = model.generate(prompt, std::move(options));
  return reply;
}

std::unique_ptr<Reply> Reply::score(const Model& model, std::span<const TokenId> prompt) {
  auto reply = generate(model, prompt, {.max_tokens = 0, .prompt_logprobs = true});
  reply->tables_.push_back({"logprobs", 1});
  return reply;
}

std::unique_ptr<Reply> Reply::taps(const Model& model, std::span<const TokenId> prompt) {
  auto reply = std::make_unique<Reply>();
  GenerateOptions options{.max_tokens = 0};
  options.on_tap = [self = reply.get(), rows = prompt.size()](std::string_view name, int64_t /*position*/,
                                                              std::span<const float> row) {
    self->record(name, rows, row);
  };
  reply->generation_ = model.generate(prompt, std::move(options));
  return reply;
}

std::optional<std::vector<Token>> Reply::read(size_t first, size_t count) {
  const std::lock_guard lock(mutex_);
  const Stopwatch clock;
  while (generation_ && tokens_.size() < first + count) {
    if (clock.seconds() > kStretchSeconds) return std::nullopt;
    if (!generation_->advance()) continue;
    if (std::optional<Token> token = generation_->next()) {
      tokens_.push_back(std::move(*token));
    } else {
      end(generation_->finish_reason());
    }
  }
  return std::vector(tokens_.begin() + std::min(first, tokens_.size()),
                     tokens_.begin() + std::min(first + count, tokens_.size()));
}

void Reply::close() {
  const std::lock_guard lock(mutex_);
  if (generation_) end(FinishReason::kCancelled);
}

void Reply::record(std::string_view name, size_t rows, std::span<const float> row) {
  auto found = table_of_name_.find(name);
  if (found == table_of_name_.end()) {
    found = table_of_name_.emplace(name, tables_.size()).first;
    tables_.emplace_back(Table{std::string(name), row.size()}).values.reserve(rows * row.size());
  }
  std::vector<float>& values = tables_[found->second].values;
  values.insert(values.end(), row.begin(), row.end());
}

void Reply::end(FinishReason reason) {
  finish_reason_ = reason;
  if (message_) message_ = generation_->message();
  if (reason != FinishReason::kCancelled) {
    for (const Logprobs& token : generation_->prompt_logprobs())
      tables_.front().values.push_back(token.logprob);
  }
  generation_.reset();
}

}  // namespace telquel::python
