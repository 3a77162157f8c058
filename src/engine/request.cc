#include "engine/request.h"

#include <algorithm>

#include "base/error.h"

namespace telquel {
namespace {

void check_ids(std::span<const TokenId> ids, int64_t vocabulary) {
  for (const TokenId id : ids) {
    if (id >= 0 && id < vocabulary) continue;
    fail(ErrorCode::kInvalidArgument, "token id {} is out of range: the vocabulary is 0 to {}", id,
         vocabulary - 1);
  }
}

}  // namespace

Request::Request(std::span<const TokenId> prompt, GenerateOptions options, const Sampling& sampling,
                 const ModelTraits& model)
    : options_(std::move(options)),
      sampling_(sampling),
      model_(model),
      prompt_size_(std::ssize(prompt)),
      stops_(options_.stop) {
  if (prompt.empty()) fail(ErrorCode::kInvalidArgument, "the prompt is empty");
  if (options_.max_tokens < 0) fail(ErrorCode::kInvalidArgument, "max_tokens is negative");
  if (prompt_size_ > model.context) {
    fail(ErrorCode::kContextOverflow, "the prompt is too long: {} tokens, and the context is {}",
         prompt_size_, model.context);
  }
  check_ids(prompt, model.vocabulary);
  if (options_.forced) {
    check_ids(*options_.forced, model.vocabulary);
    options_.max_tokens = std::min(options_.max_tokens, std::ssize(*options_.forced));
    if (prompt_size_ + options_.max_tokens > model.context) {
      fail(ErrorCode::kContextOverflow, "{} prompt tokens and {} forced ones exceed the context of {}",
           prompt_size_, options_.max_tokens, model.context);
    }
  }
  if (model.tokenizer != nullptr) {
    text_.emplace(*model.tokenizer, prompt);
  } else if (!options_.stop.empty()) {
    fail(ErrorCode::kInvalidArgument, "stop strings need a tokenizer, and this model has none");
  }
  tokens.assign(prompt.begin(), prompt.end());
  first_wanted = options_.all_prompt_logits ? 0 : prompt_size_ - 1;
}

void Request::accept_tap(std::string_view name, int64_t position, std::span<const float> values) const {
  if (options_.on_tap) options_.on_tap(name, position, values);
}

void Request::accept_logits(std::span<const float> logits, Sampler& sampler) {
  if (options_.on_logits) options_.on_logits(first_wanted, logits);
  if (++first_wanted < std::ssize(tokens)) return;
  finish_reason_ = exhaustion();
  if (finished()) return;
  emit(options_.forced ? (*options_.forced)[generated()] : sampler.pick(logits, tokens, sampling_));
}

void Request::poll_cancellation() {
  if (!finished() && options_.should_stop && options_.should_stop())
    finish_reason_ = FinishReason::kCancelled;
}

// The token after a draft comes with it. Forced replies exist to examine decoding, so they are left alone.
int64_t Request::draft_room() const {
  if (options_.forced) return 0;
  const int64_t left = std::min(options_.max_tokens - generated(), model_.context - std::ssize(tokens));
  return std::max<int64_t>(0, left - 1);
}

FinishReason Request::exhaustion() const {
  if (generated() >= options_.max_tokens) return FinishReason::kMaxTokens;
  return std::ssize(tokens) >= model_.context ? FinishReason::kContextFull : FinishReason::kNotFinished;
}

void Request::emit(TokenId id) {
  tokens.push_back(id);
  const bool ends_text = !options_.ignore_eos && !options_.forced && std::ranges::count(model_.eos, id) > 0;
  FinishReason reason = ends_text ? FinishReason::kEndOfText : exhaustion();
  std::string text;
  if (text_) {
    if (!ends_text) text = stops_.push(text_->push(id));
    if (reason != FinishReason::kNotFinished) {
      text += stops_.push(text_->finish());
      text += stops_.finish();
    }
    if (stops_.stopped()) reason = FinishReason::kStopString;
  }
  output_.push_back({id, std::move(text)});
  // The last forced token still has its logits to come.
  if (!options_.forced || reason == FinishReason::kStopString) finish_reason_ = reason;
}

std::optional<Token> Request::take_output() {
  if (output_.empty() && error_) std::rethrow_exception(error_);
  if (output_.empty()) return std::nullopt;
  Token token = std::move(output_.front());
  output_.pop_front();
  return token;
}

}  // namespace telquel
