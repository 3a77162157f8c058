#include "engine/request.h"

#include <algorithm>

#include "base/error.h"
#include "engine/softmax.h"

namespace telquel {
namespace {

constexpr int kMostAlternatives = 100;

void check_id(std::string_view what, TokenId id, int64_t vocabulary) {
  if (id >= 0 && id < vocabulary) return;
  fail(ErrorCode::kInvalidArgument, "{} {} is out of range: the vocabulary is 0 to {}", what, id,
       vocabulary - 1);
}

void check_ids(std::span<const TokenId> ids, int64_t vocabulary) {
  for (const TokenId id : ids) check_id("token id", id, vocabulary);
}

// Every chat format closes a message with a control token. The first long messages are the instructions and
// tools that conversations share, and the last are those that get edited or retried.
std::vector<int64_t> message_ends(std::span<const TokenId> prompt, const Tokenizer& tokenizer) {
  constexpr int64_t kKeptAtEachEnd = 3;
  std::vector<int64_t> ends;
  int64_t last = 0;
  for (int64_t position = 0; position < std::ssize(prompt); ++position) {
    if (!tokenizer.is_special(prompt[position])) continue;
    if (position - last >= kPageRows) ends.push_back(position);
    last = position;
  }
  if (std::ssize(ends) > 2 * kKeptAtEachEnd)
    ends.erase(ends.begin() + kKeptAtEachEnd, ends.end() - kKeptAtEachEnd);
  return ends;
}

std::vector<std::string> all_stop_strings(const GenerateOptions& options, const ModelTraits& model) {
  std::vector<std::string> stops = options.stop;
  if (!options.forced) std::ranges::copy(model.generation.stop_strings, std::back_inserter(stops));
  return stops;
}

}  // namespace

Request::Request(std::span<const TokenId> prompt, GenerateOptions options,
                 std::unique_ptr<Constraint> constraint, Sampling sampling, const ModelTraits& model)
    : options_(std::move(options)),
      constraint_(options_.forced ? nullptr : std::move(constraint)),
      sampling_(std::move(sampling)),
      model_(model),
      stops_(all_stop_strings(options_, model)),
      model_stops_(options_.forced ? std::vector<std::string>() : model.generation.stop_strings) {
  prompt_length = sampling_.reply_start = std::ssize(prompt);
  options_.max_tokens = sampling_.max_tokens = model.generation.max_tokens(options_, prompt_length);
  if (options_.forced) options_.max_tokens = std::min(options_.max_tokens, std::ssize(*options_.forced));
  check(prompt);
  if (model.tokenizer != nullptr) {
    text_.emplace(*model.tokenizer, prompt);
    marks = message_ends(prompt, *model.tokenizer);
    // A required format is exact, so its spaces stay.
    if (model.tokenizer->cleans_up_spaces() && !constraint_) cleanup_.emplace();
    for (const TokenId id : prompt.last(std::min(prompt.size(), model_stops_.longest())))
      model_stops_.skip(model.tokenizer->bytes(id, /*starts_text=*/false));
  }
  tokens.assign(prompt.begin(), prompt.end());
  sampling_.follow(tokens);
  first_wanted = options_.all_prompt_logits || options_.prompt_logprobs ? 0 : prompt_length - 1;
  uses_cache = options_.reuse_prefix && !options_.on_tap;  // taps are wanted from the first position
}

void Request::check(std::span<const TokenId> prompt) const {
  if (prompt.empty()) fail(ErrorCode::kInvalidArgument, "the prompt is empty");
  if (options_.max_tokens < 0) fail(ErrorCode::kInvalidArgument, "max_tokens is negative");
  if (prompt_length > model_.context) {
    fail(ErrorCode::kContextOverflow, "the prompt is too long: {} tokens, and the context is {}",
         prompt_length, model_.context);
  }
  check_ids(prompt, model_.vocabulary);
  if (options_.forced) {
    check_ids(*options_.forced, model_.vocabulary);
    if (prompt_length + options_.max_tokens > model_.context) {
      fail(ErrorCode::kContextOverflow, "{} prompt tokens and {} forced ones exceed the context of {}",
           prompt_length, options_.max_tokens, model_.context);
    }
  }
  for (const auto& [id, bias] : sampling_.logit_bias) check_id("logit_bias: token id", id, model_.vocabulary);
  if (const int count = options_.logprobs.value_or(0); count < 0 || count > kMostAlternatives)
    fail(ErrorCode::kInvalidArgument, "logprobs is {}, but it must be between 0 and {}", count,
         kMostAlternatives);
  if (model_.tokenizer == nullptr && !options_.stop.empty())
    fail(ErrorCode::kInvalidArgument, "stop strings need a tokenizer, and this model has none");
}

void Request::accept_tap(std::string_view name, int64_t position, std::span<const float> values) const {
  if (options_.on_tap) options_.on_tap(name, position, values);
}

void Request::accept_logits(std::span<const float> logits, Sampler& sampler) {
  const int64_t position = first_wanted;
  const auto logprobs = [&](TokenId id) {
    return logprobs_of(logits, position, id, options_.logprobs.value_or(0));
  };
  const bool is_last = position + 1 == std::ssize(tokens);
  if (options_.on_logits && (is_last || options_.all_prompt_logits)) options_.on_logits(position, logits);
  ++first_wanted;
  if (!is_last) {
    if (options_.prompt_logprobs) prompt_logprobs.push_back(logprobs(tokens[position + 1]));
    return;
  }
  finish_reason_ = exhaustion();
  if (finished()) return;
  const TokenId id = options_.forced ? (*options_.forced)[generated()]
                                     : sampler.pick(logits, tokens, sampling_, constraint_.get());
  emit(id, options_.logprobs ? std::optional(logprobs(id)) : std::nullopt);
}

void Request::poll_cancellation() {
  if (!finished() && options_.should_stop && options_.should_stop()) cancel();
}

void Request::cancel() {
  if (!finished()) finish_reason_ = FinishReason::kCancelled;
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

// Passes text through the stages that may hold some of it back, and empties them at the end of the reply.
std::string Request::release_text(std::string text, bool is_last) {
  if (is_last) text += text_->finish();
  if (cleanup_) text = cleanup_->push(std::move(text), is_last);
  text = stops_.push(text);
  return is_last ? text + stops_.finish() : text;
}

void Request::emit(TokenId id, std::optional<Logprobs> logprobs) {
  const bool ends_text =
      !options_.ignore_eos && !options_.forced && std::ranges::count(model_.generation.eos, id) > 0;
  // An end that forced_eos_token_id puts at the limit still leaves the reply cut off.
  const bool is_cut_off = generated() + 1 == options_.max_tokens && !constraint_ &&
                          std::ranges::count(model_.generation.forced_eos, id) > 0;
  if (constraint_ && !ends_text) constraint_->accept(id);
  tokens.push_back(id);
  sampling_.follow(tokens);
  FinishReason reason = (ends_text && !is_cut_off) || (constraint_ && constraint_->complete())
                            ? FinishReason::kEndOfText
                            : exhaustion();
  const std::optional<double>& max_time = model_.generation.max_time;
  if (reason == FinishReason::kNotFinished && max_time && !options_.forced && age_.seconds() > *max_time)
    reason = FinishReason::kMaxTokens;
  std::string text;
  if (text_) {
    if (!ends_text && model_stops_.longest() > 0 &&
        model_stops_.push(model_.tokenizer->bytes(id, /*starts_text=*/false)))
      reason = FinishReason::kStopString;
    text = release_text(ends_text ? "" : text_->push(id), reason != FinishReason::kNotFinished);
    if (stops_.stopped()) reason = FinishReason::kStopString;
  }
  output_.push_back({id, std::move(text), std::move(logprobs)});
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
