#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <optional>

#include "base/stopwatch.h"
#include "engine/sampler.h"
#include "engine/scheduler.h"
#include "telquel/model.h"
#include "text/space_cleanup.h"
#include "text/stop_matcher.h"
#include "text/text_stream.h"

namespace telquel {

// What a model adds to every request.
struct ModelTraits {
  const Tokenizer* tokenizer;  // may be null
  GenerationConfig generation;
  int64_t context;
  int64_t vocabulary;
};

// One reply: turns logits into tokens and text, and knows when to stop.
class Request : public Sequence {
 public:
  // Throws if the prompt or the options are not valid for the model. The constraint may be null, and does
  // not apply to forced tokens.
  Request(std::span<const TokenId> prompt, GenerateOptions options, std::unique_ptr<Constraint> constraint,
          Sampling sampling, const ModelTraits& model);

  const std::function<void(const StepReport&)>& on_step() const { return options_.on_step; }
  void accept_tap(std::string_view name, int64_t position, std::span<const float> values) const;
  void accept_logits(std::span<const float> logits, Sampler& sampler);
  void poll_cancellation();
  void cancel();
  const Sampling& sampling() const { return sampling_; }
  // The longest draft that could be of use.
  int64_t draft_room() const;
  void abort(std::exception_ptr error) { error_ = std::move(error); }

  bool finished() const { return finish_reason_ != FinishReason::kNotFinished || error_; }
  FinishReason finish_reason() const { return finish_reason_; }
  const std::exception_ptr& error() const { return error_; }
  std::string_view stop_string() const { return stops_.stopped() ? stops_.match() : model_stops_.match(); }
  bool has_read_prompt() const { return first_wanted >= prompt_length; }
  int64_t generated() const { return std::ssize(tokens) - prompt_length; }
  bool has_output() const { return !output_.empty(); }
  // After the last token, throws the error that ended the reply, if one did.
  std::optional<Token> take_output();

  int64_t tapped = 0;  // positions whose taps are delivered; a pre-empted request computes them again
  DraftCounts drafts;
  std::vector<Logprobs> prompt_logprobs;

 private:
  void check(std::span<const TokenId> prompt) const;
  FinishReason exhaustion() const;
  std::string release_text(std::string text, bool is_last);
  void emit(TokenId id, std::optional<Logprobs> logprobs);

  GenerateOptions options_;
  std::unique_ptr<Constraint> constraint_;
  Sampling sampling_;
  const ModelTraits& model_;
  std::optional<TextStream> text_;
  std::optional<SpaceCleanup> cleanup_;
  StopMatcher stops_;        // in the text of the reply
  StopWatcher model_stops_;  // in the spelling of the tokens, as generate() looks for stop_strings
  Stopwatch age_;
  std::deque<Token> output_;
  FinishReason finish_reason_ = FinishReason::kNotFinished;
  std::exception_ptr error_;
};

}  // namespace telquel
