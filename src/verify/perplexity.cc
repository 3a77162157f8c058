#include "verify/perplexity.h"

#include <algorithm>

#include "base/error.h"
#include "engine/find_tokenizer.h"
#include "engine/generation_config.h"
#include "verify/distribution.h"

namespace telquel::verify {
namespace {

constexpr int64_t kUsualWindow = 2048;

struct Encoded {
  std::vector<TokenId> start;  // what the tokenizer puts before any text
  std::vector<TokenId> ids;

  bool operator==(const Encoded&) const = default;
};

Encoded encode(const Tokenizer& tokenizer, std::string_view text) {
  EncodeOptions options = tokenizer.prompt_options();
  const std::vector<TokenId> framed = tokenizer.encode("a", options);
  options.add_special = false;
  const auto inside = std::ranges::search(framed, tokenizer.encode("a", options));
  return {{framed.begin(), inside.empty() ? framed.begin() : inside.begin()},
          tokenizer.encode(text, options)};
}

// Runs a model over one window of text, and returns its next-token distributions in order of position.
class Predictor {
 public:
  Predictor(const NamedModel& model, int64_t window)
      : name_(model.name),
        stepper_(model.name, model.options, window, 1,
                 [this](Program& program) {
                   logits_ = program.logits;
                   program.values[logits_].kept = true;
                 }),
        tokenizer_(tokenizer_for(stepper_.runtime(), model.options)) {
    accept_generation_overrides(stepper_.runtime().checkpoint());
    stepper_.runtime().refuse_unused_overrides();
  }

  const Program& program() const { return stepper_.program(); }
  const Tokenizer* tokenizer() const { return tokenizer_.get(); }

  void start(std::span<const TokenId> window, std::string_view origin) {
    stepper_.check(window, origin);
    stepper_.restart();
    window_ = window;
    done_ = 0;
  }

  Distribution after(int64_t position) {
    while (done_ <= position) {
      const std::span<const TokenId> chunk = stepper_.chunk_of(window_.subspan(done_));
      stepper_.step(chunk);
      done_ += std::ssize(chunk);
    }
    Distribution prediction(stepper_.read(logits_, position));
    if (prediction.is_finite()) return prediction;
    fail(ErrorCode::kBadFile,
         "{} gives logits that are not finite; `telquel verify` can find the first op that does", name_);
  }

 private:
  std::string name_;
  ValueId logits_ = kNoValue;
  Stepper stepper_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::span<const TokenId> window_;
  int64_t done_ = 0;
};

void check_alike(const Predictor& model, const Predictor& baseline, const Encoded& encoded,
                 std::string_view text) {
  if (baseline.program().vocabulary() != model.program().vocabulary()) {
    fail(ErrorCode::kInvalidArgument,
         "the model has {} tokens and the baseline has {}; they must share a vocabulary",
         model.program().vocabulary(), baseline.program().vocabulary());
  }
  if (baseline.tokenizer() != nullptr && encode(*baseline.tokenizer(), text) != encoded) {
    fail(ErrorCode::kInvalidArgument,
         "the model and the baseline cut this text into different tokens; name one tokenizer for both");
  }
}

// A window covers tokens [begin, end) of the text. Only [scored, end) are scored; the rest are context.
struct Window {
  int64_t begin, scored, end;
};

std::vector<Window> plan_windows(const Encoded& encoded, int64_t length, int64_t stride, int64_t most) {
  const int64_t tokens = std::ssize(encoded.ids);
  std::vector<Window> windows;
  for (int64_t begin = 0, end = 0; end < tokens && std::ssize(windows) < most; begin += stride) {
    const int64_t scored = std::max(end, encoded.start.empty() ? begin + 1 : begin);
    end = std::min(begin + length, tokens);
    if (scored < end) windows.push_back({begin, scored, end});
  }
  return windows;
}

void add_token(Scores& scores, TokenId id, const Distribution& ours,
               const std::optional<Distribution>& theirs) {
  const double loss = -ours.find(id)->logprob;
  scores.loss.add(loss);
  if (!theirs) return;
  const double baseline_loss = -theirs->find(id)->logprob;
  const double kl = kl_divergence(ours, *theirs);
  scores.baseline_loss.add(baseline_loss);
  scores.added_loss.add(loss - baseline_loss);
  scores.kl.add(kl);
  scores.kls.push_back(static_cast<float>(kl));
  scores.agreement.add(ours.best(1)[0].id == theirs->best(1)[0].id ? 1 : 0);
}

}  // namespace

void Mean::add(double value) {
  const double distance = value - mean_;
  mean_ += distance / static_cast<double>(++count_);
  squares_ += distance * (value - mean_);
}

double Mean::error() const {
  return count_ > 1 ? std::sqrt(squares_ / static_cast<double>(count_ - 1) / static_cast<double>(count_))
                    : NAN;
}

Scores score_text(const NamedModel& model, const std::optional<NamedModel>& baseline, std::string_view text,
                  std::string_view origin, const Windows& windows, const Progress& progress) {
  const int64_t wanted = windows.length.value_or(kUsualWindow);
  Predictor ours(model, wanted);
  std::optional<Predictor> theirs;
  if (baseline) theirs.emplace(*baseline, wanted);
  if (ours.tokenizer() == nullptr) fail(ErrorCode::kNotFound, "{} has no tokenizer; name one", model.name);
  const Encoded encoded = encode(*ours.tokenizer(), text);
  if (theirs) check_alike(ours, *theirs, encoded, text);

  const int64_t context =
      std::min(ours.program().max_context, theirs ? theirs->program().max_context : INT64_MAX);
  if (windows.length > context)
    fail(ErrorCode::kContextOverflow, "a window of {} tokens is longer than the context, {}", wanted,
         context);
  const int64_t room = std::min(wanted, context) - std::ssize(encoded.start);
  if (room < 1) fail(ErrorCode::kInvalidArgument, "a window of {} tokens has no room for text", wanted);
  if (windows.stride > room)
    fail(ErrorCode::kInvalidArgument, "a stride of {} would skip text: a window holds {} tokens of it",
         *windows.stride, room);
  const std::vector<Window> plan = plan_windows(encoded, room, windows.stride.value_or(room), windows.most);
  // A standard error needs at least two scored tokens.
  if (plan.empty() || (plan.size() == 1 && plan[0].end - plan[0].scored < 2))
    fail(ErrorCode::kInvalidArgument,
         "{} is too short to score: of its {} tokens, these windows score fewer than two", origin,
         encoded.ids.size());

  Scores scores{std::min(wanted, context), windows.stride.value_or(room), std::ssize(plan)};
  for (const Window& window : plan) {
    std::vector<TokenId> ids = encoded.start;
    ids.insert(ids.end(), encoded.ids.begin() + window.begin, encoded.ids.begin() + window.end);
    ours.start(ids, origin);
    if (theirs) theirs->start(ids, origin);
    for (int64_t token = window.scored; token < window.end; ++token) {
      const int64_t before = std::ssize(encoded.start) + token - window.begin - 1;
      add_token(scores, encoded.ids[token], ours.after(before),
                theirs ? std::optional(theirs->after(before)) : std::nullopt);
      if (progress) progress(token + 1, plan.back().end);
    }
  }
  std::ranges::sort(scores.kls);
  return scores;
}

}  // namespace telquel::verify
